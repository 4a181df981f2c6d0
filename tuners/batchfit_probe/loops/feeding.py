"""Matches a loader's batches to the updates that used them.

Loaders run ahead of the steps, several may feed one step, and others are for validation.
"""

from __future__ import annotations

import itertools
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.events import Backward, Epoch, EpochClosed, EpochOpened, Fetched, Forward
from batchfit_probe.loops.updates import Update

# A loader that gave one batch and then none for this many updates was only looked at.
_MOST_REUSES = 64


class Fed(NamedTuple):
    """What the loaders gave one update."""

    # The counted loader's batches that it used, and those that are still waiting afterwards.
    taken: list[Fetched]
    waiting: list[Fetched]
    # It works on a batch that an earlier update took, as a GAN's generator does.
    reuses_batch: bool
    # The latest epoch of each loader that feeds it, counted or not.
    epochs: dict[int, Epoch]


def feed(updates: Sequence[Update], counting: Counting) -> Iterator[Fed]:
    """Of the loaders that feed an update, the one with the expected batch size is counted."""
    fetches = [_fetches(update) for update in updates]
    usual, ignored = _usual_fetches(updates, fetches), _only_looked_at(updates)
    queues: defaultdict[int, deque[Fetched]] = defaultdict(deque)
    closed: set[int] = set()
    current: Epoch | None = None
    wanted = counting.loader_size or counting.expected
    for index, update in enumerate(updates):
        for event in update.events:
            if isinstance(event, Fetched):
                queues[event.epoch.loader].append(event)
            elif isinstance(event, EpochClosed):
                closed.add(event.epoch.number)
        sources = {k: v for k, v in _sources(update).items() if v.epoch.number not in ignored}
        upcoming = fetches[index + 1] if index + 1 < len(updates) else Counter()
        is_first = index == 0 and not counting.position
        candidates = [current] if current and queues[current.loader] else []
        candidates += [
            source.epoch
            for loader, source in sources.items()
            if is_first or source.is_learnt_from or upcoming[loader]
        ]
        if candidates:
            current = max(candidates, key=lambda epoch: epoch.batch_size == wanted)
        # What the others gave, such as a validation's batches, is never taken later.
        queue = queues[current.loader] if current else deque()
        queues = defaultdict(deque, {current.loader: queue} if current else {})
        count = 0
        if current and (fetched := fetches[index][current.loader]) + len(update.anchored):
            count = usual.get(current.loader) or max(len(update.anchored), 1)
            if index and current.loader not in _opened(update):
                count = max(count, fetched) if current.loader in usual else fetched or count
        taken = [queue.popleft() for _ in range(min(count, len(queue)))]
        current = taken[-1].epoch if taken else current
        epochs = {loader: source.epoch for loader, source in sources.items()}
        reuses = bool(current and not taken and (queue or current.number not in closed))
        epochs |= {current.loader: current} if current and (taken or reuses) else {}
        yield Fed(taken, list(itertools.islice(queue, 2 * _MOST_REUSES)), reuses, epochs)


class _Source(NamedTuple):
    epoch: Epoch
    # Whether the next call after its latest batch had gradients.
    is_learnt_from: bool


def _sources(update: Update) -> dict[int, _Source]:
    """The loaders that gave a batch before a pass, but for those that were run through to their
    end without one."""
    found: dict[int, _Source] = {}
    pending: dict[int, _Source] = {}
    fresh: set[int] = set()
    called: set[int] = set()
    for event in update.events:
        if isinstance(event, Fetched):
            pending[event.epoch.loader] = _Source(event.epoch, True)
            fresh.add(event.epoch.loader)
        elif isinstance(event, Forward):
            is_last = event is update.events[-1]
            for loader in fresh:
                pending[loader] = _Source(pending[loader].epoch, event.has_gradients or is_last)
            called |= pending.keys()
            fresh = set()
        elif isinstance(event, EpochClosed) and (loader := event.epoch.loader) in called:
            del pending[loader]
            called.remove(loader)
            fresh.discard(loader)
        elif isinstance(event, Backward):
            found |= pending
            pending, fresh, called = {}, set(), set()
    return found | pending if update.passes and not found else found


def _fetches(update: Update) -> Counter[int]:
    fetched = (e for e in update.events if isinstance(e, Fetched) and not e.in_background)
    return Counter(event.epoch.loader for event in fetched)


def _opened(update: Update) -> set[int]:
    return {event.epoch.loader for event in update.events if isinstance(event, EpochOpened)}


def _usual_fetches(updates: Sequence[Update], fetches: Sequence[Counter[int]]) -> dict[int, int]:
    """How many batches each loader gives an update. At an epoch's start it may also read ahead."""
    counts = defaultdict(list)
    for update, own in zip(updates[1:], fetches[1:], strict=True):
        for loader in own.keys() - _opened(update):
            counts[loader].append(own[loader])
    return {loader: max(statistics.multimode(own)) for loader, own in counts.items()}


def _only_looked_at(updates: Sequence[Update]) -> set[int]:
    """The epochs that are still open, though the loop does not take its batches from them."""
    if len(updates) <= _MOST_REUSES:
        return set()
    first, later = (
        {e.epoch.number for update in part for e in update.events if isinstance(e, kinds)}
        for part, kinds in ((updates[:1], Fetched), (updates[1:], (Fetched, EpochClosed)))
    )
    return first - later
