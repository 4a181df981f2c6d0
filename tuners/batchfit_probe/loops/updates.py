"""Splits a trace at its updates, and finds the passes within each that stand for a new batch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.events import Backward, Event, Fetched, Forward, Updated

# The anchor is chosen anew after this many updates without it.
_PATIENCE = 8
# In inference, how many calls may go by in search of one that has the whole batch.
_TRIAL_CALLS = 4
_MAX_CALLS = 4


class Pass(NamedTuple):
    """A backward pass with the forward calls since the last one; in inference, one call."""

    place: int
    calls: list[Forward]

    def inputs(self) -> list[Forward]:
        """The latest call at each place, the largest input first. So a call on one state, as an
        agent makes between its updates, never moves the batch to another position."""
        latest = {call.place: call for call in self.calls}.values()
        return sorted(latest, key=lambda call: -sum(map(math.prod, call.shapes)))[:_MAX_CALLS]

    def lengths(self) -> list[int]:
        return [length for call in self.inputs() for shape in call.shapes for length in shape]


class Update(NamedTuple):
    """The events after one update, up to and including the next."""

    events: Sequence[Event]
    # Where it ends in the trace.
    end: int
    passes: list[Pass]
    # Those of the passes that come once for each batch.
    anchored: list[Pass]


def split(events: Sequence[Event], counting: Counting) -> tuple[list[Update], int | None]:
    """Also returns the anchor. Events after the last update belong to none."""
    if not counting.trains:
        anchor = _first_whole_call(events, counting) if counting.anchor is None else counting.anchor
        return list(_calls_of(anchor, events)), anchor
    updates, anchor, missed = [], counting.anchor, 0
    for start, end, passes in _training(events, counting.updates_by_hand):
        places = Counter(one.place for one in passes if one.calls) or Counter(
            one.place for one in passes
        )
        if places and anchor not in places and (anchor is None or missed >= _PATIENCE):
            # An attack or an inner loop makes many passes over the batch that is trained on once.
            anchor = min(places, key=places.__getitem__)
        missed = 0 if anchor in places else missed + bool(places)
        anchored = [one for one in passes if one.place == anchor]
        updates.append(Update(events[start:end], end, passes, anchored))
    return updates, anchor


def _training(events: Sequence[Event], by_hand: bool) -> Iterator[tuple[int, int, list[Pass]]]:
    start, is_in_closure = 0, False
    calls: list[Forward] = []
    passes: list[Pass] = []
    for end, event in enumerate(events, 1):
        if isinstance(event, Forward):
            calls.append(event)
        elif isinstance(event, Backward):
            # L-BFGS runs its closure many times on one batch.
            if not is_in_closure:
                passes.append(Pass(event.place, [call for call in calls if call.has_gradients]))
            calls, is_in_closure = [], event.within_update
        if isinstance(event, Updated) or (by_hand and isinstance(event, Backward)):
            if calls and not passes:
                # Gradients may come from `autograd.grad` or `torch.func`, with no backward pass.
                calls = [call for call in calls if call.has_gradients] or calls
                passes = [Pass(calls[-1].place, calls)]
                calls = []
            yield start, end, passes
            start, passes, is_in_closure = end, [], False


def _first_whole_call(events: Sequence[Event], counting: Counting) -> int | None:
    """The first module that gets a whole batch marks the steps."""
    calls, has_batch = 0, False
    for event in events:
        has_batch |= isinstance(event, Fetched)
        if isinstance(event, Forward):
            calls += 1
            is_whole = any(counting.expected in shape for shape in event.shapes)
            if is_whole or has_batch or calls >= _TRIAL_CALLS:
                return event.module
    return None


def _calls_of(module: int | None, events: Sequence[Event]) -> Iterator[Update]:
    start = 0
    for end, event in enumerate(events, 1):
        if isinstance(event, Forward) and event.module == module:
            passes = [Pass(event.place, [event])]
            yield Update(events[start:end], end, passes, passes)
            start = end
