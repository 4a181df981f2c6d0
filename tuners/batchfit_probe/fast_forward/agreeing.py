"""Makes all ranks of a program skip the same iterations, or their collectives would not match.

Rank 0 decides, since it also meets the conditions under `if rank == 0`.
"""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

# A loop's place in the code, the passes before it began, and how often that has happened before.
LoopRun = tuple[str, int, int]


class Skip(NamedTuple):
    """What was done between two iterations."""

    # Infinite for all that are left, where their number is unknown.
    iterations: float = 0
    goes_on: bool = True


class Decision(NamedTuple):
    """Rank 0's. The position is infinite once the loop is over."""

    loop: LoopRun
    position: float
    skip: Skip


class Agreement:
    """On rank 0, `tell` reaches the others. There it is None, and decisions arrive by `hear`."""

    def __init__(self, tell: Callable[[Decision], None] | None) -> None:
        self.tell = tell
        self._runs: Counter[tuple[str, int]] = Counter()
        self._reached: dict[LoopRun, float] = {}
        self._skips: dict[tuple[LoopRun, float], Skip] = {}
        self._news = threading.Condition()

    def name(self, place: str, passes: int) -> LoopRun:
        self._runs[place, passes] += 1
        return place, passes, self._runs[place, passes]

    def hear(self, decision: Decision) -> None:
        with self._news:
            self._reached[decision.loop] = decision.position
            if decision.skip != Skip():
                self._skips[decision.loop, decision.position] = decision.skip
            self._news.notify()

    def wait_for(self, loop: LoopRun, position: int) -> Skip:
        with self._news:
            self._news.wait_for(lambda: self._reached.get(loop, -math.inf) >= position)
            return self._skips.pop((loop, position), Skip())
