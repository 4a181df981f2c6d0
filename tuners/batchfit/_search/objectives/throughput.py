"""The most samples a second."""

from __future__ import annotations

from batchfit._records.trial import Trial
from batchfit._search import exploring
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives.base import Objective, simplest


class Throughput(Objective):
    """The simplest setting that is within the tolerance of the fastest."""

    compares_speed = True

    def value(self, trial: Trial) -> float | None:
        return trial.samples_per_second

    def explore(self, forecast: Forecast) -> list[Point]:
        return exploring.worthwhile(forecast)

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        policy, tolerance = forecast.policy, forecast.question.tolerance
        bar = forecast.tie_rate + forecast.log_rate(points[0]) - forecast.log_rate(forecast.leader)

        def is_tie(point: Point) -> bool:
            # It must be likely to be within the tolerance, not just as likely as not.
            doubt = policy.sigmas * forecast.doubt(point)
            return forecast.log_rate(point) - min(doubt, policy.tie_doubt_share * tolerance) >= bar

        return simplest(forecast.question, [points[0], *filter(is_tie, points)])
