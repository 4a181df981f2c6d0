"""The largest batch within the limits."""

from __future__ import annotations

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives.base import Objective, simplest


class Largest(Objective):
    """Exploring only closes in on the limit."""

    remark = ", the largest that fits"

    def value(self, trial: Trial) -> float | None:
        return trial.samples_per_second and trial.batch_size

    def explore(self, forecast: Forecast) -> list[Point]:
        sizes, policy = forecast.question.sizes, forecast.policy
        largest, points = max(point.batch_size for point in forecast.ranking), []
        for variant, own in forecast.history.live.items():
            start = own.working[-1]
            stride = max(policy.max_growth * start, sizes.above(start))
            limit = sizes.at_most(min(own.reach, stride))
            is_last = start < limit == sizes.values[-1]
            rounded = sizes.rounded_down(limit)
            if not is_last and rounded >= limit * (1 - policy.largest_resolution):
                limit = rounded
            is_further = is_last or limit > start * (1 + policy.largest_resolution)
            # Early predictions of the limit are too cautious to rule anything out.
            is_early = len(own.working) == 1 or own.reach >= 2 * start
            if is_further and (is_early or own.reach * policy.min_gap >= largest):
                # A smaller step is the fall-back when time is short.
                points += [variant.at(n) for n in (limit, sizes.between(start, limit)) if n]
        return points

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        """A lower precision or an option must buy more than the tolerance."""
        least = (1 - forecast.question.tolerance) * max(point.batch_size for point in points)
        close = [point for point in points if point.batch_size >= least]
        variant = simplest(forecast.question, close).variant
        return max((p for p in close if p.variant == variant), key=lambda p: p.batch_size)

    def merit(self, best: Recommendation) -> float:
        return best.batch_size
