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
        return exploring.worthwhile(forecast) or self._skipped_tie(forecast)

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        policy, tolerance = forecast.policy, forecast.question.tolerance
        bar = forecast.tie_rate + forecast.log_rate(points[0]) - forecast.log_rate(forecast.leader)

        def is_tie(point: Point) -> bool:
            # It must be likely to be within the tolerance, not just as likely as not.
            doubt = policy.tie_sigmas * forecast.doubt(point)
            return forecast.log_rate(point) - min(doubt, policy.tie_doubt_share * tolerance) >= bar

        return simplest(forecast.question, [points[0], *filter(is_tie, points)])

    def _skipped_tie(self, forecast: Forecast) -> list[Point]:
        """A much smaller batch, skipped on the way up, that is likely within the tolerance."""
        answer, question = self.choose(forecast, forecast.ranking), forecast.question
        working = forecast.history.variants[answer.variant].working
        below = max((n for n in working if n < answer.batch_size), default=answer.batch_size)
        if not question.tolerance or answer.batch_size < forecast.policy.skipped_tie_gap * below:
            return []
        point = answer.variant.at(question.sizes.between(below, answer.batch_size))
        return [point] if point.batch_size and forecast.log_rate(point) >= forecast.tie_rate else []
