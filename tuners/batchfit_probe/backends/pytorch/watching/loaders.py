"""Records what a program's `DataLoader`s give."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from batchfit_probe.backends.pytorch.watching.datasets import DatasetWatch
from batchfit_probe.backends.pytorch.watching.substitute import Substitute, is_replaceable
from batchfit_probe.data.structures import mapped
from batchfit_probe.loops.events import Epoch, EpochClosed, EpochOpened, Event, Fetched, Shape
from batchfit_probe.loops.watcher import Clock

_MAX_DEPTH, _MAX_SHAPES = 3, 8
# A length from here on, or this many times the dataset's, stands for "endless".
_ENDLESS, _ENDLESS_FACTOR = 10**9, 100


def shapes_in(value: object, depth: int = 0) -> tuple[Shape, ...]:
    """Of the tensors and arrays in a batch. A list is an axis, as it may hold one item a sample."""
    if isinstance(value, torch.Tensor):
        return ((value.size(0),) if value.is_nested else tuple(value.shape),)
    if type(value).__name__ == "ndarray" and (shape := getattr(value, "shape", None)):
        return (tuple(shape),)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return ((int(value.batch_sizes[0]),),)
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        value = tuple(value.values())
    elif depth and isinstance(value, list) and value:
        return ((len(value),), *(shapes_in(value[0], depth + 1) if depth < _MAX_DEPTH else ()))
    if depth < _MAX_DEPTH and isinstance(value, tuple | list):
        found = [shape for item in value[:_MAX_SHAPES] for shape in shapes_in(item, depth + 1)]
        return tuple(found[:_MAX_SHAPES])
    return ()


def describe(loader: Any, number: int, serial: int) -> Epoch:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    # A wrapper that repeats a batch sampler for ever usually calls it `sampler`.
    inner = getattr(sampler, "sampler", None)
    sampler = inner if isinstance(inner, torch.utils.data.BatchSampler) else sampler
    size = loader.batch_size or getattr(sampler, "batch_size", None)
    drops_last = bool(getattr(sampler, "drop_last", False))
    stored, batches = _length(loader.dataset), _length(loader)
    # A sampler may give a part of the dataset, or its length may be in batches.
    lengths = [n for n in (_length(getattr(sampler, "sampler", None)), stored) if n]
    # accelerate's sampler gives each process every n-th batch, or an n-th of each.
    if (processes := getattr(sampler, "num_processes", 1)) > 1:
        lengths = [math.ceil(length / processes) for length in lengths]
        size = size and size // (processes if getattr(sampler, "split_batches", False) else 1)
    if size and batches:
        lengths = [n for n in lengths if abs(n / size - batches) < 1]
    samples = next(iter(lengths), None) if loader.batch_sampler is not None else None
    if stored and max(samples or 0, batches or 0) > _ENDLESS_FACTOR * stored:
        samples = batches = None
    if samples and size and not batches:
        batches = samples // size if drops_last else math.ceil(samples / size)
    is_ragged = loader.batch_sampler is not None and not size
    workers = loader.num_workers
    reading = workers, workers * (loader.prefetch_factor or 0), bool(loader.pin_memory)
    return Epoch(number, serial, size, samples, batches, drops_last, is_ragged, *reading)


def _length(value: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return length if (length := len(value)) < _ENDLESS else None
    return None


class _Iteration:
    """Tells how many samples each batch of one epoch holds."""

    def __init__(self, epoch: Epoch, loader: Any, iterator: Any) -> None:
        self.epoch = epoch
        # In `for x in DataLoader(...)` nothing else holds it. With persistent workers it holds the
        # iterator, which must be able to end.
        self.loader = weakref.ref(loader) if loader.persistent_workers else lambda: loader
        # Once batches were skipped, the loader itself does not know where the epoch ends.
        self.is_shortened = False
        self.pids = [worker.pid for worker in getattr(iterator, "_workers", ())]
        self.batches = self.substituted = 0
        # The number of the newest epoch, of any loader, when it last gave a batch.
        self.read_during = epoch.number
        # What is left of a batch that is given in parts.
        self.parts: list[Any] = []
        self.part_size: int | None = None
        self._axis: int | None = None

    def samples_in(self, batch: object) -> int:
        size, total = self.part_size or self.epoch.batch_size, self.epoch.samples
        lengths = [length for shape in shapes_in(batch) for length in shape]
        if not self.batches and size and size in lengths[:2]:
            self._axis = lengths.index(size)
        before, self.batches = self.batches % (self.epoch.batches or _ENDLESS), self.batches + 1
        if self._axis is not None and self._axis < len(lengths):
            return lengths[self._axis]
        if size and total and before * size < total:
            # Graphs and packed text show no axis for their samples.
            return min(size, total - before * size)
        return size or (lengths or [1])[0]


class LoaderHooks:
    """Stand in for `DataLoader.__iter__` and for its iterator's `__next__`."""

    def __init__(self, clock: Clock, record: Callable[[Event], None]) -> None:
        # The thread that runs the model.
        self.thread = threading.get_ident()
        self.replace_batch: Callable[[Any, Epoch, Any], Any] | None = None
        self.part_size: int | None = None
        self.datasets: DatasetWatch | None = None
        self.substitute: Substitute | None = None
        self.is_substituting = False
        self._clock, self._record = clock, record
        self._newest = -1
        self._serials: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._open: dict[int, _Iteration] = {}
        self._pid = os.getpid()

    def iterate(self, original: Any, loader: Any) -> Any:
        self._newest += 1
        number, time = self._newest, self._clock.before()
        if self.datasets:
            with self._clock.stopped():
                self.datasets.before_epoch(loader, self._serials.setdefault(loader, number))
        iterator = original(loader)
        # Persistent workers keep their iterator.
        self._close(id(iterator), is_exhausted=False)
        epoch = describe(loader, number, self._serials.setdefault(loader, number))
        self._open[id(iterator)] = _Iteration(epoch, loader, iterator)
        weakref.finalize(iterator, self._close, id(iterator), False).atexit = False
        self._record(EpochOpened(time, epoch))
        return iterator

    def fetch(self, original: Any, iterator: Any) -> Any:
        if os.getpid() != self._pid or not (own := self._open.get(id(iterator))):
            return original(iterator)
        if self.is_substituting and self.substitute and self.substitute.replaces(own.loader()):
            own.substituted += not self.substitute.is_endless_for(own.loader())
            if own.substituted > (own.epoch.batches or _ENDLESS):
                raise StopIteration
            # It is a loader too, so its batch is recorded as it is read.
            return self.substitute.next_batch()
        in_background = threading.get_ident() != self.thread
        is_first = bool(own.epoch.batches) and own.batches % (own.epoch.batches or 1) == 0
        time = self._clock.before() if is_first and not in_background else self._clock.now()
        try:
            if own.is_shortened and own.batches >= (own.epoch.batches or 0):
                raise StopIteration
            batch = own.parts.pop() if own.parts else self._split(own, original(iterator))
        except StopIteration:
            self._close(id(iterator), is_exhausted=not in_background, time=time)
            raise
        seconds = self._clock.waited_since(time)
        if self.datasets and (loader := own.loader()) is not None:
            with contextlib.nullcontext() if in_background else self._clock.stopped():
                self.datasets.after_batch(loader, own.epoch.loader, own.batches + 1)
        if self.replace_batch and (loader := own.loader()) is not None:
            batch = self.replace_batch(loader, own.epoch, batch)
        samples, own.read_during = own.samples_in(batch), self._newest
        self._record(Fetched(time, own.epoch, samples, own.batches, in_background, seconds))
        return batch

    def _split(self, own: _Iteration, batch: Any) -> Any:
        """Gives the first part."""
        size, shapes = self.part_size, shapes_in(batch)
        if not size or not shapes or (whole := (*shapes[0], 0)[0]) <= size:
            return batch

        def part(start: int) -> Any:
            def cut(leaf: Any) -> Any:
                has_samples = isinstance(leaf, torch.Tensor) and leaf.shape[:1] == (whole,)
                return leaf[start : start + size] if has_samples else leaf

            return mapped(batch, cut)

        own.part_size = size
        first, *own.parts = map(part, range(0, whole - size + 1, size))
        return first

    def prepare_substitute(self, epoch: Epoch) -> bool:
        """Not where several loaders are being read, whose sizes may follow one setting. One that
        was left before this epoch began, as after a sanity check, is not being read."""
        reading = (own for own in list(self._open.values()) if own.read_during >= epoch.number)
        loaders = {own.epoch.loader: own.loader() for own in reading}
        own = loaders.get(epoch.loader) if len(loaders) == 1 else None
        if self.substitute is None and own is not None and is_replaceable(own):
            self.substitute = Substitute(own)
        return self.substitute is not None

    def skip(self, epoch: Epoch, count: int) -> None:
        for own in list(self._open.values()):
            if own.epoch == epoch:
                own.batches, own.is_shortened = own.batches + count, True

    @contextlib.contextmanager
    def holding_workers(self) -> Iterator[None]:
        pids = [pid for own in list(self._open.values()) for pid in own.pids]
        _signal(pids, signal.SIGSTOP)
        yield
        _signal(pids, signal.SIGCONT)

    def _close(self, key: int, is_exhausted: bool, time: float | None = None) -> None:
        if os.getpid() == self._pid and (own := self._open.pop(key, None)):
            # Without a length, the end comes unannounced, and the device has not been waited for.
            is_exact = time is not None and own.epoch.batches
            self._record(
                EpochClosed(
                    time if time and is_exact else self._clock.before(), own.epoch, is_exhausted
                )
            )


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == os.getpgrp():
                os.kill(pid, number)
