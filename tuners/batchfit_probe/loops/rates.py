"""The course of each optimizer's learning rate over a run that skips most of its steps."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

# Gives a schedule's rates after these numbers of its steps, or after as many as it has time for.
Replay = Callable[[Sequence[int]], Iterable[float]]
# Pairs of a share of the way and a share of the highest rate.
Curve = list[tuple[float, float]]

_Record = TypeVar("_Record")

_POINTS, _MOST_OPTIMIZERS, _MOST_SCHEDULES = 64, 16, 4
# A counter jumps only when the program next adds to it, so this many rates after a skip are stale.
_STALE = 2


class _Reading(NamedTuple):
    position: float
    rate: float
    # Of the optimizer, since steps were last skipped.
    updates: float


@dataclass(eq=False)
class _Optimizer:
    # Of the rates that the program has set itself, at the updates that really ran.
    readings: list[_Reading] = field(default_factory=list)
    since_skip: float = math.inf
    # How often that rate has differed from one update to the next.
    changes: int = 0


@dataclass(eq=False)
class _Schedule:
    replay: Replay


class RateTrace:
    """A rate that the program computes can be read at the updates that run, since its counters
    jump with the skipped steps. A library's schedule keeps its own count, so it is replayed."""

    def __init__(self, done: MutableMapping[Hashable, float], position: Hashable) -> None:
        """What is counted in `done` also grows with the steps that are skipped. Its key `position`
        says how far the run has come."""
        # The rate that each of a library's schedules has last set, by its id.
        self.scheduled: dict[int, float] = {}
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
            own.since_skip += 1
            if rate is not None and rate not in self.scheduled.values():
                is_next = own.readings and own.since_skip > 1
                own.changes += bool(is_next and rate != own.readings[-1].rate)
                own.readings.append(_Reading(self._done[self._position], rate, own.since_skip))

    def note_skip(self) -> None:
        for own in self._optimizers:
            own.since_skip = 0

    @property
    def is_computed(self) -> bool:
        """Whether the program sets a new rate in each step."""
        return any(own.changes > 1 for own in self._optimizers)

    @property
    def awaits_reading(self) -> bool:
        """Whether such a rate has yet to be read since the last skip."""
        since = (own.since_skip for own in self._optimizers if own.changes > 1)
        return 0 < max(since, default=0) <= _STALE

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
        replayed = [self._replayed(schedule) for schedule in self._schedules]
        return [_relative(curve) for curve in (*replayed, *map(self._seen, self._optimizers))]

    def _seen(self, own: _Optimizer) -> Curve:
        fresh = (r for r in own.readings if r.updates > _STALE or own.changes <= 1)
        return [(r.position / (self._done[self._position] or 1), r.rate) for r in fresh]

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
    """Of the points that lie close together, those with the lowest and the highest rate."""
    finite = sorted((point for point in curve if 0 <= point[1] < math.inf), key=lambda p: p[1])
    if not (finite and (highest := finite[-1][1])):
        return []
    ends = ({int(2 * _POINTS * p[0]): p for p in points} for points in (finite, finite[::-1]))
    kept = {(round(share, 4), rate / highest) for own in ends for share, rate in own.values()}
    return sorted((share, float(f"{rate:.3g}")) for share, rate in kept)
