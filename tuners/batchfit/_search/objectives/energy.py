"""The fewest joules a sample."""

from __future__ import annotations

import itertools
import math

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search import exploring
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives.base import Objective, simplest
from batchfit._search.statistics import joules_per_sample


class Energy(Objective):
    """Energy mostly falls as throughput rises, but power can rise faster, so the search first
    follows throughput and then closes in on the most frugal point."""

    is_metered = True

    def value(self, trial: Trial) -> float | None:
        joules = joules_per_sample(trial.timings)
        return 1 / joules if joules else None

    def explore(self, forecast: Forecast) -> list[Point]:
        if points := exploring.worthwhile(forecast):
            return points
        best, history = self.choose(forecast, forecast.ranking), forecast.history
        points = [
            best.variant.at(forecast.question.sizes.between(low, high))
            for low, high in itertools.pairwise(history.variants[best.variant].working)
            if best.batch_size in (low, high) and high > forecast.policy.min_gap**2 * low
        ]
        return [point for point in points if point.batch_size and not history.visits(point)]

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        def joules(point: Point) -> float:
            timings = (t for trial in forecast.history.visits(point) for t in trial.timings)
            return joules_per_sample(timings) or math.inf

        most = min(map(joules, points)) / (1 - forecast.question.tolerance)
        return simplest(forecast.question, [point for point in points if joules(point) <= most])

    def merit(self, best: Recommendation) -> float:
        return -(best.joules_per_sample or math.inf)

    def figures(self, best: Recommendation, speed: str) -> str:
        joules = best.joules_per_sample
        return f"{joules:.3g} J a sample, at {speed}" if joules else speed
