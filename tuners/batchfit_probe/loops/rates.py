"""The course of each optimizer's learning rate over a run that skips most of its steps."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

# Gives a schedule's rates after these numbers of its steps, or after as many as it has time for.
Replay = Callable[[Sequence[int]], Iterable[float]]
# Pairs of a share of the way and a share of the highest rate.
Curve = list[tuple[float, float]]

_Record = TypeVar("_Record")

_POINTS, _MOST_OPTIMIZERS, _MOST_SCHEDULES = 64, 16, 4


@dataclass(eq=False)
class _Optimizer:
    # The run's position and the rate, at the updates that really ran.
    seen: list[tuple[float, float]] = field(default_factory=list)


@dataclass(eq=False)
class _Schedule:
    replay: Replay


class RateTrace:
    """A rate that the program computes is right at every update that runs, since its counters jump
    with the skipped steps. A library's schedule keeps its own count, so it is replayed instead."""

    def __init__(self, done: MutableMapping[Hashable, float], position: Hashable) -> None:
        """What is counted in `done` also grows with the steps that are skipped. Its key `position`
        says how far the run has come."""
        # Set where the rate depends on a score, which means nothing in this run.
        self.follows_scores = False
        self._done, self._position = done, position
        self._optimizers: list[_Optimizer] = []
        self._schedules: list[_Schedule] = []
        # Those of both kinds whose originals are alive, by the originals' ids.
        self._known: dict[int, Any] = {}

    def note_update(self, optimizer: Any, rate: float | None) -> None:
        if id(optimizer) not in self._known and len(self._optimizers) < _MOST_OPTIMIZERS:
            self._optimizers.append(self._remember(optimizer, _Optimizer()))
        if own := self._known.get(id(optimizer)):
            self._done[own] += 1
            own.seen += [] if rate is None else [(self._done[self._position], rate)]

    def note_schedule_step(self, schedule: Any, copy: Callable[[], Replay]) -> None:
        """Call it before each step. `copy` is called before the first."""
        if id(schedule) not in self._known and len(self._schedules) < _MOST_SCHEDULES:
            self._schedules.append(self._remember(schedule, _Schedule(copy())))
        if own := self._known.get(id(schedule)):
            self._done[own] += 1

    def updates(self) -> list[float]:
        """Of each optimizer, in the order in which they began."""
        return [self._done[own] for own in self._optimizers]

    def curves(self) -> list[Curve]:
        """Call it once, at the run's end."""
        if self._schedules or self.follows_scores:
            return [_relative(self._replayed(schedule)) for schedule in self._schedules]
        end = self._done[self._position] or 1
        return [_relative([(at / end, rate) for at, rate in own.seen]) for own in self._optimizers]

    def _remember(self, original: Any, record: _Record) -> _Record:
        self._known[id(original)] = record
        weakref.finalize(original, self._known.pop, id(original)).atexit = False
        return record

    def _replayed(self, schedule: _Schedule) -> Curve:
        shares = [(point + 0.5) / _POINTS for point in range(_POINTS)]
        rates = schedule.replay([int(share * self._done[schedule]) for share in shares])
        curve: Curve = []
        # A schedule is the user's code, and may need more than to be stepped.
        with contextlib.suppress(Exception):
            curve.extend(zip(shares, rates, strict=False))
        return curve


def _relative(curve: Curve) -> Curve:
    """Of the points that lie close together, the one with the highest rate."""
    finite = sorted((point for point in curve if 0 <= point[1] < math.inf), key=lambda p: p[1])
    if not (finite and (highest := finite[-1][1])):
        return []
    kept = {int(2 * _POINTS * share): (share, rate / highest) for share, rate in finite}
    return sorted((round(share, 4), round(rate, 4)) for share, rate in kept.values())
