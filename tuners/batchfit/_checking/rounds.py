"""A round of a check: each side gets a new process, and the two are timed in turns."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from batchfit._analysis.alternation import Round
from batchfit._checking.side import Side, SideError
from batchfit._process.host import available_memory
from batchfit._records.trial import Timing
from batchfit._search.bench import Exhausted

# A round is timed for about as long as its starts took, within these seconds.
_SHORTEST, _LONGEST = 2.5, 20.0
_LEAST_TURNS = 2
# A side may be started beside the other if this many times the other's memory is free.
_ROOM = 2

_Turns = dict[str, list[Timing]]


class TooShort(Exception):
    """A script has ended before it had a turn, which says nothing of its speed."""


class Rounds:
    """On a CPU both processes stay alive, and one is frozen while the other runs. On a GPU, or
    where the two cannot run together, each process is timed in one piece."""

    def __init__(self, before: Side, after: Side) -> None:
        self._sides = before, after
        self._figures = [figure for figure in before.figures if figure in after.figures]
        self.are_side_by_side = before.device.kind == after.device.kind == "cpu"
        self.done: list[Round] = []

    def run_one(self) -> None:
        order = self._sides[:: -1 if len(self.done) % 2 else 1]
        try:
            turns = self._side_by_side(*order) if self.are_side_by_side else None
            self.are_side_by_side = turns is not None
            turns = turns or {side: self._alone(side) for side in order}
        finally:
            for side in order:
                side.stop()
        before, after = self._sides
        pairs = {
            f: list(zip(turns[before][f], turns[after][f], strict=False)) for f in self._figures
        }
        if not all(pairs.values()):
            raise TooShort
        self.done.append(Round(pairs, (before.peak_bytes, after.peak_bytes)))

    def _side_by_side(self, first: Side, second: Side) -> dict[Side, _Turns] | None:
        """None if they cannot run together: they may need the same memory, port or file."""
        began = time.monotonic()
        first.start()
        if available_memory() > _ROOM * (first.peak_bytes or 0):
            with contextlib.suppress(SideError):
                second.start()
                return self._take_turns([first, second], time.monotonic() - began)
        first.stop()
        second.stop()
        return None

    def _alone(self, side: Side) -> _Turns:
        began = time.monotonic()
        side.start()
        turns = self._take_turns([side], time.monotonic() - began)[side]
        side.stop()
        return turns

    def _take_turns(self, sides: Sequence[Side], start_seconds: float) -> dict[Side, _Turns]:
        """In the order A B B A, so that a steady drift favours neither."""
        turns = {side: {figure: list[Timing]() for figure in self._figures} for side in sides}
        seconds = min(max(start_seconds, _SHORTEST * len(self._figures)), _LONGEST)
        end, count = time.monotonic() + seconds, 0
        with contextlib.suppress(Exhausted):
            while count < _LEAST_TURNS or count % 2 or time.monotonic() < end:
                for figure in self._figures:
                    for side in sides[:: -1 if count % 2 else 1]:
                        turns[side][figure].append(side.turn(figure))
                count += 1
        return turns
