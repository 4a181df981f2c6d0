"""What the planner asks for."""

from __future__ import annotations

from typing import NamedTuple

from batchfit._records.same_result import TrainingTest
from batchfit._records.trial import Purpose, Tried
from batchfit._search.bench import Point


class Plan(NamedTuple):
    """The next trial."""

    purpose: Purpose
    # Any of these will do; the best comes first.
    points: list[Point]
    # Whether the search was cut short to make time for this.
    is_cut_short: bool = False
    tried: Tried | None = None
    # None leaves it as the user has it.
    learning_rate: float | None = None
    # For a test of training: its length and its seed.
    test: TrainingTest | None = None
