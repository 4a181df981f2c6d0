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
        if evidence.trainings:
            return []
        if evidence.starts:
            # The winner's run to the end may have shown room for more.
            traded = (Point.of(trial) for trial in evidence.starts[1:])
            return _with_same_updates(forecast) if all(map(evidence.keeps_updates, traded)) else []
        fits = history.can_answer(evidence.baseline)
        has_larger = any(evidence.growth(Point.of(trial)) > 1 for trial in history.timed)
        least = 1 if fits else 0
        most = 1 if has_larger and evidence.why_no_larger_batch else math.inf
        wanted = [p for p in super().explore(forecast) if least <= evidence.growth(p) <= most]
        return wanted or _with_same_updates(forecast)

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


def _with_same_updates(forecast: Forecast) -> list[Point]:
    """What is left if no larger batch passes its test. The search for the fastest setting may have
    stepped over it."""
    history, question = forecast.history, forecast.question
    keeps = question.keeps_effective_batch
    known = [forecast.log_rate(point) for point in forecast.ranking if keeps(point.batch_size)]
    bar = max(known, default=math.inf) + math.log1p(question.tolerance)
    points = (
        variant.at(size)
        for variant, own in history.live.items()
        for size in filter(keeps, question.sizes.values if known and question.recipe else ())
        if size <= max(own.reach, own.working[-1])
    )
    new = [point for point in points if not (history.visits(point) or history.was_cut(point))]
    return sorted((p for p in new if forecast.log_rate(p) > bar), key=forecast.log_rate)[::-1]
