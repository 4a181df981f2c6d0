"""Records what a program's `tf.data` pipelines give to a loop in Python."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops

from batchfit_probe.backends.tensorflow.watching.hooking import arrays_in, hook
from batchfit_probe.loops.events import Epoch, EpochClosed, EpochOpened, Event, Fetched
from batchfit_probe.loops.indexed import gives_indices, mark_as_indexed
from batchfit_probe.loops.watcher import Watcher

# What a pipeline that tunes its own buffer is taken to hold ready.
_TUNED_READ_AHEAD = 2
_MOST_HELD = 256


def describe(dataset: Any, number: int) -> Epoch:
    """By its last step that makes batches."""
    batches, stages = _length(dataset), list(_stages(dataset))
    buffers = (int(stage._buffer_size) for stage in stages if "Prefetch" in type(stage).__name__)
    read_ahead = sum(size if size >= 0 else _TUNED_READ_AHEAD for size in buffers)
    batching, size = _batching(dataset)
    if batching is None or size is None:
        return Epoch(number, number, batches=batches, read_ahead=read_ahead)
    size, drops_last = int(size), bool(getattr(batching, "_drop_remainder", False))
    samples = _length(batching._input_dataset)
    if batches and batches != _length(batching):
        # `take` or `repeat` follows, and an epoch's short batches may lie anywhere.
        per_batch = samples / math.ceil(samples / size) if samples and not drops_last else size
        is_repeated = batches > (_length(batching) or math.inf)
        samples = round(batches * (per_batch if is_repeated else size))
    samples = samples if batches else None
    return Epoch(number, number, size, samples, batches, drops_last, read_ahead=read_ahead)


def left_over(dataset: Any) -> int:
    """The size of the short batch that it gives, even if it repeats; 0 if none is known."""
    batching, size = _batching(dataset)
    if size is None or getattr(batching, "_drop_remainder", False):
        return 0
    return (_length(batching._input_dataset) or 0) % int(size)


def _batching(dataset: Any) -> tuple[Any, Any]:
    stages = (stage for stage in _stages(dataset) if "batch" in type(stage).__name__.lower())
    batching = next(stages, None)
    return batching, getattr(batching, "_batch_size", getattr(batching, "_batch_size_t", None))


def _stages(dataset: Any) -> Iterator[Any]:
    """From the last to the first. Of several inputs, as in `zip`, the first stands for all."""
    while dataset is not None:
        yield dataset
        dataset = next(iter(dataset._inputs()[gives_indices(dataset) :]), None)


def _length(dataset: Any) -> int | None:
    return length if (length := int(dataset.cardinality())) > 0 else None


def _part(batch: Any, whole: int | None, start: int, size: int) -> Any:
    def cut(leaf: Any) -> Any:
        has_samples = tf.is_tensor(leaf) and tuple(leaf.shape)[:1] == (whole,)
        return leaf[start : start + size] if has_samples else leaf

    return tf.nest.map_structure(cut, batch)


@dataclass
class _Iteration:
    """One epoch."""

    epoch: Epoch
    opened: float
    batches: int = 0
    # Once batches were skipped, the pipeline itself does not know where the epoch ends.
    is_shortened: bool = False
    # What is left of a batch that is given in parts.
    parts: list[Any] = field(default_factory=list)


class DatasetHooks:
    """An epoch that ends before any model has run only prepared something, such as a vocabulary.
    So until training begins, events wait for `release`."""

    def __init__(
        self, watcher: Watcher, is_watching: Callable[[], bool], numbers: Iterator[int]
    ) -> None:
        self.part_size: int | None = None
        self._watcher, self._is_watching, self._numbers = watcher, is_watching, numbers
        self._thread = threading.get_ident()
        self._known: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()
        self._open: dict[int, _Iteration] = {}
        self._held: deque[EpochOpened | Fetched] | None = deque(maxlen=_MOST_HELD)

    def install(self) -> None:
        hook(tf.data.Dataset, "__iter__", self._iterate)
        hook(tf.data.Dataset, "enumerate", self._enumerate)
        hook(iterator_ops.OwnedIterator, "_next_internal", self._fetch)

    def release(self, for_good: bool) -> None:
        """Call it on the loop's thread, before an event of a model."""
        self._thread = threading.get_ident()
        if self._held is not None:
            still_open = {own.epoch for own in self._open.values()}
            events = [event for event in self._held if event.epoch in still_open]
            self._held = None if for_good else deque(maxlen=_MOST_HELD)
            for event in events:
                self._watcher.listener.record(event)

    def skip(self, epoch: Epoch, count: int) -> None:
        for own in list(self._open.values()):
            if own.epoch == epoch:
                own.batches, own.is_shortened = own.batches + count, True

    def _enumerate(self, original: Any, *args: Any, **keys: Any) -> Any:
        mark_as_indexed(dataset := original(*args, **keys))
        return dataset

    def _iterate(self, original: Any, dataset: Any) -> Any:
        if not (self._is_watching() and tf.executing_eagerly()):
            return original(dataset)
        time, number = self._watcher.clock.before(), next(self._numbers)
        if dataset not in self._known:
            self._known[dataset] = describe(dataset, number)
        iterator = original(dataset)
        self._open[id(iterator)] = _Iteration(self._known[dataset]._replace(number=number), time)
        weakref.finalize(iterator, self._close, id(iterator), False).atexit = False
        return iterator

    def _fetch(self, original: Any, iterator: Any) -> Any:
        own = self._open.get(id(iterator))
        if not (own and self._is_watching() and tf.executing_eagerly()):
            return original(iterator)
        epoch, clock = own.epoch, self._watcher.clock
        in_background = threading.get_ident() != self._thread
        is_past_last = own.batches == epoch.batches and not in_background
        time = clock.before() if is_past_last else clock.now()
        try:
            if own.is_shortened and own.batches >= (epoch.batches or 0):
                raise tf.errors.OutOfRangeError(None, None, "End of sequence")
            batch = own.parts.pop() if own.parts else self._split(own, original(iterator))
        except tf.errors.OutOfRangeError:
            self._close(id(iterator), not in_background, time if is_past_last else None)
            raise
        if (whole_run := self._watcher.whole_run) and (size := whole_run.short_size(epoch)):
            batch = _part(batch, epoch.batch_size, 0, size)
        if not own.batches:
            self._record(EpochOpened(own.opened, epoch))
        own.batches += 1
        self._record(
            Fetched(time, epoch, self._samples_in(batch, epoch), own.batches, in_background)
        )
        return batch

    def _samples_in(self, batch: object, epoch: Epoch) -> int:
        """A step after the batching may reshape a batch, or give several views of each sample."""
        size = self.part_size or epoch.batch_size
        shapes = [array.shape for array in arrays_in(batch)]
        if size and any(size in tuple(shape)[:2] for shape in shapes if shape[0] >= size):
            return size
        first = shapes[0][0] if shapes else 1
        return min(first, size or first)

    def _split(self, own: _Iteration, batch: Any) -> Any:
        """Gives the first part."""
        size = self.part_size
        if not size or not (arrays := arrays_in(batch)) or (whole := arrays[0].shape[0]) <= size:
            return batch
        starts = range(0, whole - size + 1, size)
        first, *own.parts = (_part(batch, whole, start, size) for start in starts)
        return first

    def _close(self, key: int, is_exhausted: bool, time: float | None = None) -> None:
        if (own := self._open.pop(key, None)) and own.batches:
            event = EpochClosed(time or self._watcher.clock.before(), own.epoch, is_exhausted)
            self._watcher.listener.record(event)

    def _record(self, event: EpochOpened | Fetched) -> None:
        record: Callable[[Event], None] = self._watcher.listener.record
        if self._held is None:
            record(event)
        else:
            self._held.append(event)
