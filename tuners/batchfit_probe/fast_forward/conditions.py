"""The program's conditions on its counters, and when each will next change."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from batchfit_probe.loops.counting import FEW_UPDATES

Amounts = dict[Hashable, float]

# Work with at most this period is watched twice, since the first time may include setting it up
# and since counters that move only then need two moves to show their pace.
SEEN_TWICE = 256
_MOST_MISSES = 2
_PACE_TOLERANCE = 0.25


@dataclass(eq=False)
class Condition:
    """`count % limit == remainder`; or, without a remainder, `count` reaching `target`."""

    site: int
    limit: int
    remainder: int | None = None
    target: int = 0
    # Whether its count was seen to rise steadily, and the loop that measures its work.
    is_on_counter: bool = False
    measured_by: int | None = None
    # What an iteration costs on top when it holds, and how often that was measured.
    excess: Amounts = field(default_factory=dict)
    measured: int = 0
    # Whether the optimizer steps then. Conditions on the count of updates are seen only then.
    makes_update: bool = False
    # How often a skip stopped for it in vain, and whether that was since its count had not moved.
    misses: int = 0
    is_stuck: bool = False

    @property
    def is_periodic(self) -> bool:
        return self.remainder is not None

    @property
    def is_rare(self) -> bool:
        """Whether its work lies outside the rate of the steps."""
        return self.limit > FEW_UPDATES

    @property
    def is_measured(self) -> bool:
        return self.measured >= (2 if self.limit <= SEEN_TWICE else 1)

    def times_between(self, low: float, high: float) -> int:
        """How often a periodic one holds for the counts above `low`, up to `high`."""
        assert self.remainder is not None
        before, after = (math.floor((n - self.remainder) / self.limit + 1e-6) for n in (low, high))
        return after - before

    def next_count(self, count: float, has_held: bool) -> float | None:
        """At which it has to be watched; None if never. `has_held` is for this run of the loop."""
        if self.misses >= _MOST_MISSES:
            return None
        if self.remainder is None:
            return self.target if count < self.target else None
        if self.is_measured and (has_held or not self.makes_update):
            return None
        periods = math.floor((count - self.remainder) / self.limit + 1e-6) + 1
        return periods * self.limit + self.remainder


class Progress:
    """How one condition's count moves in one run of a loop. Positions are that loop's."""

    def __init__(self, condition: Condition, pace: float | None) -> None:
        self.condition = condition
        # By how much the count rises in an iteration; None until that is known.
        self.pace = pace
        self._changes: list[tuple[int, int]] = []
        self._sightings = 0
        # A skip moves a counter only when the program next adds to it. Until then it reads less.
        self._least = -math.inf
        self._is_behind = False
        self._awaited: float | None = None
        # How often it has held, and how often it had when a skip last stopped for it.
        self.times_held = self._held_before = 0

    def see(self, position: int, count: int) -> None:
        self._is_behind = count < self._least
        if self._is_behind:
            return
        self._least, self._sightings = -math.inf, self._sightings + 1
        if not self._changes or count != self._changes[-1][1]:
            self._changes = [*self._changes[-2:], (position, count)]
        self.pace = self.pace or self._steady_pace()
        self.condition.is_on_counter |= bool(self.pace)

    @property
    def is_settling(self) -> bool:
        """Whether its count has risen, but not often enough to show a pace."""
        counts = [count for _, count in self._changes]
        return not self.pace and len(counts) == 2 and counts[0] < counts[1]

    @property
    def is_occasional(self) -> bool:
        """Whether it has a pace, and does not simply hold in every iteration."""
        is_constant = self.condition.is_periodic and (self.pace or 0) >= self.condition.limit
        return bool(self.pace) and not is_constant

    def count_at(self, position: int) -> float:
        then, count = self._changes[-1]
        return count + (self.pace or 0) * (position - then)

    def iterations_until_due(self, position: int) -> float:
        """Infinite if it need not be watched again."""
        if not self.pace or not self.is_occasional:
            return math.inf
        condition, count = self.condition, self.count_at(position)
        if self._awaited is not None and self._has_come(self._awaited):
            self._awaited = None
        elif self._awaited is not None and count > self._awaited + 2 * max(1, self.pace):
            condition.misses += 1
            condition.is_stuck, self._awaited = self._is_behind, None
        due = (
            condition.next_count(count, bool(self.times_held))
            if self._awaited is None
            else self._awaited
        )
        if due is None:
            return math.inf
        if (distance := (due - count) / self.pace) <= 3 and self._awaited is None:
            self._awaited, self._held_before = due, self.times_held
        return max(0.0, distance)

    def skip(self, position: int, iterations: int) -> None:
        self._least = self.count_at(position) + (self.pace or 0) * iterations / 2

    def _has_come(self, due: float) -> bool:
        if self.condition.is_periodic:
            return self.times_held > self._held_before
        return self._changes[-1][1] >= due

    def _steady_pace(self) -> float | None:
        if len(self._changes) < 2:
            return None
        (start, low), (end, high) = self._changes[-2:]
        if len(self._changes) == 3:
            is_steady = abs(low - self._changes[0][1] - (high - low)) <= _PACE_TOLERANCE * (
                high - low
            )
        else:
            # One that is tested only now and then, as at each update, shows its pace at once.
            is_steady = self._sightings == 2 and end - start > 1
        return (high - low) / (end - start) if is_steady and high > low else None
