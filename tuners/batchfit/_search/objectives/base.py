"""What every objective provides."""

from __future__ import annotations

from abc import ABC, abstractmethod

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.plan import Plan
from batchfit._search.question import Question
from batchfit._search.sizes import ROUND


class Objective(ABC):
    """Owns a trial's value and length, exploring, choosing, ranking devices, and the wording."""

    # Whether speed decides, so that slow trials are pruned and close rivals run again.
    compares_speed = False
    # Whether each trial reads the energy counter, for long enough to see it move.
    is_metered = False
    # Whether the search only surveys the sizes, and a race of real training decides.
    races = False
    # Whether the answer must be shown to learn as the user's own setting does.
    keeps_result = False
    # Whether the answer may have another learning rate.
    chooses_rate = False
    # Follows the setting in the answer's sentence.
    remark = ""

    @abstractmethod
    def value(self, trial: Trial) -> float | None:
        """What the study maximises."""

    @abstractmethod
    def explore(self, forecast: Forecast) -> list[Point]:
        """The points still worth a trial, best first."""

    @abstractmethod
    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        """The answer among `points`, which come fastest first."""

    def next_test(self, forecast: Forecast) -> Plan | None:
        """What else has to run before a point is `admitted`."""
        return None

    def can_afford(self, forecast: Forecast, test: Plan) -> bool:
        return True

    def admitted(self, forecast: Forecast) -> list[Point]:
        """The candidates that may be the answer, fastest first."""
        return forecast.ranking

    def learning_rate(self, forecast: Forecast, point: Point) -> float | None:
        """The one that goes with an admitted point; None for the user's own."""
        return None

    def merit(self, best: Recommendation) -> float:
        """Higher for the better of two devices' answers; speed breaks ties."""
        return 0

    def figures(self, best: Recommendation, speed: str) -> str:
        """What the answer's sentence says was measured."""
        return speed


def simplest(question: Question, ties: list[Point]) -> Point:
    """Ties go to the higher precision, then to fewer options, then to the smaller and rounder
    batch."""

    def order(point: Point) -> tuple[int, int, float]:
        is_round = point.batch_size % ROUND == 0 or point.batch_size.bit_count() == 1
        factor = 1 if is_round else question.policy.odd_size_factor
        precision = question.variants.index(point.variant.plain)
        return precision, len(point.options), factor * point.batch_size

    return min(ties, key=order)
