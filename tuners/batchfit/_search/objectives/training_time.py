"""The shortest whole run that learns as well as the user's."""

from __future__ import annotations

import math

from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives.throughput import Throughput
from batchfit._search.plan import Plan
from batchfit._search.same_result import planner
from batchfit._search.same_result.evidence import Evidence


class TrainingTime(Throughput):
    """The search for throughput, among the settings that `same_result` has proven."""

    keeps_result = chooses_rate = True

    def explore(self, forecast: Forecast) -> list[Point]:
        """Not what could never be proven. One larger size still shows what that would gain."""
        history, evidence = forecast.history, Evidence(forecast)
        if evidence.starts or evidence.trainings:
            return []
        fits = history.can_answer(evidence.baseline)
        has_larger = any(evidence.growth(Point.of(trial)) > 1 for trial in history.timed)
        least = 1 if fits else 0
        most = 1 if has_larger and evidence.why_no_larger_batch else math.inf
        return [p for p in super().explore(forecast) if least <= evidence.growth(p) <= most]

    def next_test(self, forecast: Forecast) -> Plan | None:
        return planner.next_test(Evidence(forecast))

    def can_afford(self, forecast: Forecast, test: Plan) -> bool:
        evidence = Evidence(forecast)
        return (
            planner.cost(evidence, test) + forecast.ending_cost(test.points[0]) < forecast.remaining
        )

    def admitted(self, forecast: Forecast) -> list[Point]:
        """If the user's own setting is ruled out and nothing is proven, the nearest to it."""
        evidence = Evidence(forecast)
        if proven := list(filter(evidence.same_result, forecast.ranking)):
            return proven
        if forecast.history.can_answer(evidence.baseline):
            return [evidence.baseline]  # an option has beaten it, and then proved no better
        distances = {p: max(g := evidence.growth(p), 1 / g) for p in forecast.ranking}
        return [point for point in forecast.ranking if distances[point] == min(distances.values())]

    def learning_rate(self, forecast: Forecast, point: Point) -> float | None:
        return Evidence(forecast).learning_rate(point)

    def merit(self, best: Recommendation) -> float:
        return 1 / best.run_seconds if best.run_seconds else 0
