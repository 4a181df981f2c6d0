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
        largest, points = self.choose(forecast, forecast.ranking).batch_size, []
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
            if is_further and (is_early or own.reach * policy.lagging_factor >= largest):
                # A smaller step is the fall-back when time is short.
                points += [variant.at(n) for n in (limit, sizes.between(start, limit)) if n]
        return points

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        size = max(point.batch_size for point in points)
        return simplest(forecast.question, [p for p in points if p.batch_size == size])

    def merit(self, best: Recommendation) -> float:
        return best.batch_size
