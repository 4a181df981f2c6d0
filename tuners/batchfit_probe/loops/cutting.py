"""Cuts a trace of events into steps. A step ends with each update that had new samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from batchfit_probe.loops import left_out
from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.events import Epoch, EpochOpened, Event, Forward, Shape
from batchfit_probe.loops.feeding import Fed, feed
from batchfit_probe.loops.updates import Pass, Update, split


@dataclass(frozen=True)
class SizeCandidates:
    """Every number in an update that may be its batch size."""

    # Its largest batch by the loader (0 without one), then each axis of the models' inputs.
    lengths: list[int] = field(default_factory=list)
    # The same, each summed over the update.
    totals: list[int] = field(default_factory=list)
    # The most that the first two axes of a pass's input hold together.
    tokens: int = 0


class LoopStep(NamedTuple):
    """An update, with those before it that had no new samples, such as a second optimizer's."""

    # Where it ends in the trace.
    end: int
    batches: int
    samples: int
    seconds: float
    left_out: dict[str, float]
    batches_per_update: int
    batch: SizeCandidates
    # Its first pass's forward calls, in the program's order.
    calls: list[Forward]
    # The counted loader's, and the batches that it has read ahead.
    epoch: Epoch | None
    waiting: Sequence[Event]
    # The part of `seconds` in which the loop waited for the counted loader.
    waited: float = 0.0
    # The part before it called a model.
    preparing: float = 0.0


class Cut(NamedTuple):
    """`counting` is the one given, with what these events have added to it."""

    steps: list[LoopStep]
    counting: Counting
    # How many counted samples make an epoch; None unless the events show it.
    epoch_samples: int | None
    # There were updates, but nothing in them has a size.
    is_uncountable: bool


def cut(events: Sequence[Event], counting: Counting) -> Cut:
    updates, anchor = split(events, counting)
    fed = list(feed(updates, counting))
    batches = [_batch(update, given) for update, given in zip(updates, fed, strict=True)]
    position = _position(batches, fed, counting)
    sizes = [given.taken[0].epoch.batch_size for given in fed if given.taken]
    wanted = counting.loader_size or counting.expected
    loader_size = counting.loader_size or (wanted if wanted in sizes else None)
    excluded = left_out.find(updates, fed, counting)
    counting = replace(
        counting,
        position=position,
        anchor=anchor,
        loader_size=loader_size,
        recurring=excluded.recurring,
    )
    steps: list[LoopStep] = []
    start, seconds, passes = _start_of_training(updates), Counter[str](), 0
    kept = _index_of_size(batches, wanted)
    for update, given, batch, own in zip(updates, fed, batches, excluded.seconds, strict=True):
        seconds.update(own if steps else {})
        passes += bool(update.anchored)
        if not (counts := _samples(update, given, batch, counting, kept)):
            continue
        last = update.events[-1]
        ended = last.ended if isinstance(last, Forward) else last.time
        first = next(iter(update.anchored or update.passes), Pass(0, []))
        took = max(ended - start - sum(seconds.values()), 1e-9)
        waited = sum(fetched.seconds for fetched in given.taken if not fetched.in_background)
        steps.append(
            LoopStep(
                update.end,
                len(counts),
                sum(counts),
                took,
                dict(seconds),
                math.ceil(len(counts) / max(passes, 1)),
                batch,
                first.calls,
                given.taken[-1].epoch if given.taken else None,
                given.waiting,
                min(waited, took),
                min(max(first.calls[0].time - start, 0), took) if first.calls else waited,
            )
        )
        start, seconds, passes = ended, Counter(), 0
    has_no_size = position is None and sum(bool(update.passes) for update in updates) > 1
    return Cut(steps, counting, _epoch_samples(updates, fed), has_no_size)


def input_shapes(step: LoopStep) -> Sequence[Shape]:
    """Those of its first call that had the whole batch."""
    sizes = set(step.batch.lengths[:2])
    whole = (call for call in step.calls if any(sizes & {*shape} for shape in call.shapes))
    return next(whole, step.calls[0]).shapes if step.calls else ()


def _batch(update: Update, given: Fed) -> SizeCandidates:
    sizes = [fetched.samples for fetched in given.taken]
    passes = update.anchored or (update.passes[:1] if sizes else [])
    largest = max(passes, key=Pass.lengths, default=Pass(0, []))
    calls = [call for one in passes for call in one.calls]
    totals = [sum(sizes)]
    for latest in largest.inputs():
        alike = ([n for s in c.shapes for n in s] for c in calls if c.place == latest.place)
        sums = [sum(lengths) for lengths in zip(*alike, strict=False)]
        totals += (sums + [0] * (count := sum(map(len, latest.shapes))))[:count]
    inputs = (shape for one in passes for call in one.calls[:1] for shape in call.shapes)
    tokens = max((shape[0] * shape[1] for shape in inputs if len(shape) > 1), default=0)
    return SizeCandidates([max(sizes, default=0), *largest.lengths()], totals, tokens)


def _position(
    batches: Sequence[SizeCandidates], fed: Sequence[Fed], counting: Counting
) -> int | None:
    """The first updates may be mixed up with a trial call of the model, so the latest decide."""
    if counting.position is not None:
        return counting.position
    is_ragged = any(fetched.epoch.is_ragged for given in fed for fetched in given.taken)
    new = (batch for batch, given in zip(batches, fed, strict=True) if not given.reuses_batch)
    sized = [batch.lengths for batch in new if any(batch.lengths)][::-1]
    shown = [n.index(counting.expected) for n in sized if counting.expected in n and not is_ragged]
    # A loader's size counts before an axis that equals it, and a short last batch hides it.
    return min(shown[:2], default=(0 if sized[0][0] else 1) if sized else None)


def _index_of_size(batches: Sequence[SizeCandidates], size: int | None) -> int | None:
    """Where the inputs show the loader's batch size."""
    found = (batch.lengths[1:] for batch in batches if size in batch.lengths[1:])
    return next((1 + lengths.index(size or 0) for lengths in found), None)


def _samples(
    update: Update, given: Fed, batch: SizeCandidates, counting: Counting, kept: int | None
) -> list[int]:
    """The size of each of its new batches."""
    position = counting.position
    if position is None or position >= len(batch.lengths):
        return []
    if counting.whole_updates:
        return [batch.totals[position]] if batch.totals[position] else []
    if position:
        size, loaded = batch.lengths[position], batch.totals[0]
        if 0 < size < loaded and batch.totals[position] % loaded == 0:
            # The size is that of a chunk of the loader's batch, which may be passed twice.
            return [min(size, loaded - done) for done in range(0, loaded, size)]
        return _sizes_at(position, update.anchored)
    if given.taken:
        # `itertools.cycle` asks the counted loader for nothing after its first epoch.
        own, counted = given.taken[0].epoch.batch_size, counting.loader_size
        scale = counted / own if own and counted else 1
        return [max(1, round(fetched.samples * scale)) for fetched in given.taken]
    if given.reuses_batch:
        return []
    # The program has kept its loader's batches, as with `list(loader)`.
    if kept:
        return _sizes_at(kept, update.anchored)
    usual = counting.loader_size or counting.expected
    return [usual for _ in update.anchored if usual]


def _sizes_at(position: int, passes: Sequence[Pass]) -> list[int]:
    lengths = ([0, *one.lengths()] for one in passes)
    return [own[position] for own in lengths if position < len(own) and own[position]]


def _start_of_training(updates: Sequence[Update]) -> float:
    """What came before, such as a first validation or filling a replay buffer, is start-up."""
    for update in updates:
        if update.passes:
            first = update.passes[0].inputs()[:1] or update.events[-2:]
            return min(event.time for event in first)
    return 0.0


def _epoch_samples(updates: Sequence[Update], fed: Sequence[Fed]) -> int | None:
    """Where loaders of unequal lengths feed the steps, the epoch is the longest one's if the others
    start over within it, and the shortest one's if all start over together."""
    for index in reversed(range(len(updates))):
        if not (taken := fed[index].taken):
            continue
        counted, epochs = taken[-1].epoch, fed[index].epochs
        lengths = {loader: epoch.batches for loader, epoch in epochs.items() if epoch.batches}
        if len(set(lengths.values())) <= 1:
            return counted.samples
        events = updates[index].events
        reopened = lengths.keys() & {e.epoch.loader for e in events if isinstance(e, EpochOpened)}
        if index and reopened and counted.batch_size:
            batches = (min if reopened == lengths.keys() else max)(lengths.values())
            return counted.samples if batches == counted.batches else batches * counted.batch_size
    return None
