"""Follows a script's `DataLoader`s, which run ahead of its steps and may also be for validation."""

from __future__ import annotations

import contextlib
import os
import signal
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_MAX_DEPTH, _MAX_SHAPES = 3, 8


def shapes_in(value: object, depth: int = 0) -> list[list[int]]:
    """Of the tensors in a batch. A list counts as an axis, since it may hold one item a sample."""
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return [[int(value.batch_sizes[0])]]
    if isinstance(value, torch.Tensor):
        return [[value.size(0)] if value.is_nested else list(value.shape)]
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        value = tuple(value.values())
    elif depth and isinstance(value, list) and value:
        return [[len(value)], *(shapes_in(value[0], depth + 1) if depth < _MAX_DEPTH else [])]
    if depth < _MAX_DEPTH and isinstance(value, tuple | list):
        found = (shape for item in value[:_MAX_SHAPES] for shape in shapes_in(item, depth + 1))
        return list(found)[:_MAX_SHAPES]
    return []


class Epoch:
    """One pass over a loader, with the sizes of the batches that no step has used yet."""

    def __init__(self, loader: Any, iterator: Any) -> None:
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self.loader_id = id(loader)
        self.nominal: int | None = loader.batch_size or getattr(sampler, "batch_size", None)
        self.drops_last = bool(getattr(sampler, "drop_last", False))
        self.is_ragged = loader.batch_sampler is not None and not self.nominal
        self.workers: int = loader.num_workers
        self.read_ahead: int = self.workers * (loader.prefetch_factor or 0)
        self.pids = [worker.pid for worker in getattr(iterator, "_workers", ())]
        self.size: int | None = None
        self._batches_left = -1
        with contextlib.suppress(TypeError, NotImplementedError):
            self.size = len(getattr(sampler, "sampler", loader.dataset))
            self._batches_left = len(loader)
        self.has_ended = False
        self.unused: deque[int] = deque()
        self._fetched = 0
        self._axis: int | None = None

    def add(self, batch: object) -> None:
        lengths = [length for shape in shapes_in(batch) for length in shape]
        if not self._fetched and self.nominal in lengths[:2]:
            self._axis = lengths.index(self.nominal or 0)
        if self._axis is not None and self._axis < len(lengths):
            size = lengths[self._axis]
        elif self.nominal and self.size and self._fetched < self.size:
            # Graphs and packed text show no axis for their samples.
            size = min(self.nominal, self.size - self._fetched)
        else:
            size = self.nominal or (lengths or [1])[0]
        self._fetched += size
        self._batches_left -= 1
        # Libraries that know an epoch's length do not ask for a batch beyond it.
        self.has_ended = not self._batches_left
        self.unused.append(size)


class Loaders:
    """Hands each step the size of the batch that it took."""

    def __init__(self) -> None:
        self.training: Epoch | None = None
        self._epochs: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()
        self._recent: list[Epoch] = []
        self._turns = 0

    def begin(self, loader: Any, iterator: Any) -> None:
        self._epochs[iterator] = Epoch(loader, iterator)

    def fetched(self, iterator: Any, batch: object) -> None:
        if epoch := self._epochs.get(iterator):
            epoch.add(batch)
            self._recent = [*(other for other in self._recent[-4:] if other is not epoch), epoch]

    def ended(self, iterator: Any) -> None:
        if epoch := self._epochs.get(iterator):
            epoch.has_ended = True

    @property
    def is_between_epochs(self) -> bool:
        epoch = self.training
        is_over = epoch and epoch.has_ended and not epoch.unused and not self._recent
        return bool(is_over) and self._turns > 1

    @property
    def has_batch(self) -> bool:
        return bool(self._recent)

    @property
    def is_on_another(self) -> bool:
        """Whether the latest batch came from a loader that training does not count."""
        if not self._recent or not self.training:
            return False
        return all(epoch.loader_id != self.training.loader_id for epoch in self._recent)

    def take(self, expected: int | None) -> int | None:
        """0 if the step works on a batch that was counted; None if no loader feeds the steps."""
        recent, self._recent = self._recent, []
        if recent and not (self.training and self.training.unused and self.training in recent):
            known = self.training and self.training.loader_id
            best = max(
                reversed(recent), key=lambda e: (e.nominal == expected, e.loader_id == known)
            )
            self.training = best
        self._turns += bool(recent)
        if self.training and self.training.unused:
            return self.training.unused.popleft()
        return 0 if self._turns > 1 else None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        yield
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for pid in self.training.pids if self.training else ():
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == os.getpgrp():
                    os.kill(pid, number)
