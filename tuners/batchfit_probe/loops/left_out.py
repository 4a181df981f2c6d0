"""Finds the time in a trace that is not training.

Only what is known to be something else is left out: the pause between epochs, and validating or
saving that does not come back within a few updates. The mode that a model runs in does not matter.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from batchfit_probe.loops.counting import FEW_BATCHES, FEW_UPDATES, Counting
from batchfit_probe.loops.events import (
    Backward,
    EpochClosed,
    EpochOpened,
    Event,
    Fetched,
    Forward,
    Saved,
)
from batchfit_probe.loops.feeding import Fed
from batchfit_probe.loops.updates import Update

VALIDATION, SAVING, BETWEEN_EPOCHS = "validation", "saving", "between_epochs"


class LeftOut(NamedTuple):
    """For each update, its seconds by their reason; and the places of work that recurs."""

    seconds: list[dict[str, float]]
    recurring: list[int]


def find(updates: Sequence[Update], fed: Sequence[Fed], counting: Counting) -> LeftOut:
    sides = [_side_work(u, f, counting.trains) for u, f in zip(updates, fed, strict=True)]
    recurring = _recurring(updates, sides) | set(counting.recurring)
    seconds: list[dict[str, float]] = []
    on_the_clock: set[int] = set()
    previous: set[int] = set()
    last: Fetched | None = None
    for update, given, side in zip(updates, fed, sides, strict=True):
        events = update.events
        rare = {index for index in side if _place(events[index]) not in recurring}
        foreign = {index for index, event in enumerate(events) if _is_foreign(event, given)}
        new = {index for index in side if _place(events[index]) not in previous}
        previous = {_place(events[index]) for index in side}
        gap = _between_epochs(events, given, last, new | foreign) if last else range(0)
        own: defaultdict[str, float] = defaultdict(float)
        validates = not side.isdisjoint(gap) and any(
            isinstance(events[index], Fetched) for index in foreign.intersection(gap)
        )
        if last and gap and (validates or not _is_short(last, counting)):
            _add(own, events, gap, side)
        else:
            on_the_clock |= {_place(events[index]) for index in side - rare}
        rare -= set(gap)
        for stretch in _runs((rare | foreign) - set(gap), len(events) - 1):
            if not rare.isdisjoint(stretch):
                _add(own, events, stretch, side)
        seconds.append(dict(own))
        last = given.taken[-1] if given.taken else last
    return LeftOut(seconds, sorted(on_the_clock | set(counting.recurring)))


def _side_work(update: Update, given: Fed, trains: bool) -> set[int]:
    """The indices of the saves, and of the calls that cannot be training."""
    found, is_on_foreign_batch = set(), False
    for index, event in enumerate(update.events):
        if isinstance(event, Fetched) and not event.in_background:
            is_on_foreign_batch = _is_foreign(event, given)
        elif isinstance(event, Backward | EpochClosed):
            is_on_foreign_batch = False
        elif isinstance(event, Forward) and trains:
            if is_on_foreign_batch or not (event.has_gradients and event.in_training_mode):
                found.add(index)
        elif isinstance(event, Saved):
            found.add(index)
    return found


def _recurring(updates: Sequence[Update], sides: Sequence[set[int]]) -> set[int]:
    seen: dict[int, int] = {}
    found = set()
    for number, (update, side) in enumerate(zip(updates, sides, strict=True)):
        for place in {_place(update.events[index]) for index in side}:
            if place in seen and number - seen[place] <= FEW_UPDATES:
                found.add(place)
            seen[place] = number
    return found


def _between_epochs(events: Sequence[Event], given: Fed, last: Fetched, other: set[int]) -> range:
    """From the end of the epoch that `last` belongs to until the training data is read again.
    Libraries that know an epoch's length never ask beyond it, so there it ends where `other` work
    begins."""
    start = _first(events, lambda e: isinstance(e, EpochClosed) and e[1:] == (last.epoch, True))
    if start is None and last.epoch.batches and last.position % last.epoch.batches == 0:
        start = min(other, default=None)
    if start is None:
        return range(0)
    for index in range(start, len(events)):
        if isinstance(event := events[index], Backward):
            break
        if isinstance(event, EpochOpened | Fetched) and not _is_foreign(event, given):
            return range(start, index)
    return range(0)


def _is_short(last: Fetched, counting: Counting) -> bool:
    if counting.has_short_epochs is None:
        return (last.epoch.batches or last.position) <= FEW_BATCHES
    return counting.has_short_epochs


def _add(seconds: dict[str, float], events: Sequence[Event], span: range, side: set[int]) -> None:
    """A stretch lasts until the next event, since computing metrics shows as none."""
    saves = [event for index in span if isinstance(event := events[index], Saved)]
    has_calls = any(isinstance(events[index], Forward) for index in side.intersection(span))
    reason = VALIDATION if has_calls else SAVING if saves else BETWEEN_EPOCHS
    following, last = events[span.stop], events[span.stop - 1]
    # These are recorded as they end.
    begins = isinstance(following, EpochOpened | Fetched | EpochClosed | Forward | Saved)
    ended = following.time if begins else getattr(last, "ended", last.time)
    saving = sum(save.ended - save.time for save in saves)
    for name, part in ((SAVING, saving), (reason, ended - events[span.start].time - saving)):
        if part > 0:
            seconds[name] += part


def _runs(indices: set[int], stop: int) -> Iterator[range]:
    ordered = enumerate(sorted(index for index in indices if index < stop))
    for _, run in itertools.groupby(ordered, lambda pair: pair[1] - pair[0]):
        own = [index for _, index in run]
        yield range(own[0], own[-1] + 1)


def _is_foreign(event: Event, given: Fed) -> bool:
    """Whether it is of a loader that does not feed this update."""
    return (
        isinstance(event, EpochOpened | Fetched | EpochClosed)
        and event.epoch.loader not in given.epochs
    )


def _place(event: Event) -> int:
    assert isinstance(event, Forward | Saved)
    return event.place


def _first(events: Sequence[Event], matches: Callable[[Event], bool]) -> int | None:
    return next((index for index, event in enumerate(events) if matches(event)), None)
