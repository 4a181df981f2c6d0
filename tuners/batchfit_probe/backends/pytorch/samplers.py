"""Which samples a DataLoader would put together at another batch size."""

from __future__ import annotations

import contextlib
import copy
import itertools
import random
import time
from collections.abc import Sequence, Sized
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler

from batchfit_probe.data.scan import MAX_SAMPLES
from batchfit_probe.data.structures import count_values
from batchfit_probe.data.windows import window
from batchfit_probe.protocol.messages import Failure

_BATCHES_COUNTED = 32
_RANKING_SECONDS = 0.5


def batch_size_of(source: Any) -> int | None:
    """What a DataLoader is set to; None for a dataset, and for batches of varying size."""
    sampler = source.batch_sampler if isinstance(source, DataLoader) else None
    if sampler is None or isinstance(getattr(sampler, "batch_size", None), int):
        return getattr(sampler, "batch_size", None)
    sizes = [len(batch) for batch in itertools.islice(sampler, _BATCHES_COUNTED)]
    # One of them may be an epoch's short last batch.
    return max(sizes) if sizes and sizes.count(max(sizes)) >= len(sizes) - 1 else None


def resized(loader: Any, size: int | None) -> Any:
    """The same loader with another batch size; None keeps its own."""
    is_batched = isinstance(loader, DataLoader) and loader.batch_sampler is not None
    if size is None or not is_batched or batch_size_of(loader) == size:
        return loader
    batches = loader.batch_sampler
    if type(batches) is BatchSampler or _is_resizable(batches):
        batches = _with_size(batches, size)
    else:
        batches = BatchSampler([key for batch in _listed(batches)[0] for key in batch], size, False)
    twin = copy.copy(loader)
    # A loader refuses assignments to these.
    vars(twin).update(batch_sampler=batches, batch_size=loader.batch_size and size, _iterator=None)
    return twin


def count_replicas(source: Any) -> int:
    """Among how many devices a loader's sampler shares the data, as DistributedSampler does."""
    batches = source.batch_sampler if isinstance(source, DataLoader) else None
    samplers = batches, getattr(batches, "sampler", None)
    return max(getattr(sampler, "num_replicas", None) or 1 for sampler in samplers)


def order_of(loader: DataLoader[Any]) -> Order:
    batches: Any = loader.batch_sampler
    if type(batches) is not BatchSampler:
        return _Resized(loader) if _is_resizable(batches) else _Regrouped(loader)
    sampler: Any = batches.sampler
    if type(sampler) in (RandomSampler, SequentialSampler):
        keys: Sequence[Any] = range(len(sampler.data_source))
    else:
        # A sampler without a length may never end.
        keys = list(itertools.islice(sampler, None if isinstance(sampler, Sized) else MAX_SAMPLES))
    is_whole = isinstance(sampler, Sized) or len(keys) < MAX_SAMPLES
    epoch = len(sampler) if type(sampler) is RandomSampler else len(keys) if is_whole else None
    order = (_Shuffled if type(sampler) is RandomSampler else Order)(keys, epoch)
    order.drops_last = batches.drop_last
    if loader.batch_size is None:
        order.form = "batch_sampler"
    return order


class Order:
    """Neighbours in a sampler's order, which may be by length."""

    form = "loader"
    drops_last = False
    keeps_neighbours = True

    def __init__(self, keys: Sequence[Any], epoch: int | None) -> None:
        # The dataset's keys that are used, and how many samples an epoch has.
        self.keys, self.epoch = keys, epoch

    def draw(self, size: int, chance: random.Random) -> list[Any]:
        return window(self.keys, size, chance)

    def notes(self) -> dict[str, str]:
        return {}


class _Shuffled(Order):
    """Any samples."""

    keeps_neighbours = False

    def draw(self, size: int, chance: random.Random) -> list[Any]:
        if size > len(self.keys):
            return chance.choices(self.keys, k=size)
        return chance.sample(self.keys, size)


class _OwnBatches(Order):
    """From the user's own batch sampler."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._sampler: Any = loader.batch_sampler
        self._dataset: Any = loader.dataset
        self._batches, is_whole = _listed(self._sampler)
        keys = [key for batch in self._batches for key in batch]
        epoch = len(keys) if is_whole else None
        self.drops_last = bool(getattr(self._sampler, "drop_last", False))
        if keys and isinstance(self._dataset, Sized):
            longest, count = max(map(len, self._batches)), len(self._dataset)
            if not is_whole and isinstance(self._sampler, Sized):
                epoch = round(len(self._sampler) * len(keys) / len(self._batches))
            # Only the last batch's worth differs, and that depends on the size.
            if epoch and (self.drops_last or not is_whole) and abs(count - epoch) < longest:
                epoch = count
        super().__init__(keys, epoch)


class _Resized(_OwnBatches):
    """The sampler's own batches, with its `batch_size` changed."""

    form, _size = "batch_sampler", 0

    def draw(self, size: int, chance: random.Random) -> list[Any]:
        if size != self._size:
            found = _listed(_with_size(self._sampler, size))[0]
            if 2 * (most := max(map(len, found), default=0)) <= size:
                message = f"the batch sampler gave at most {most} samples when asked for {size}"
                raise Failure("size_limit", message)
            # BatchNorm would fail on a last batch of one, which is no limit of this size.
            self._batches, self._size = [b for b in found if len(b) > 1 or most == 1], size
        return chance.choice(self._batches)


class _Regrouped(_OwnBatches):
    """The sampler's batches, split or joined with those whose samples are of like size."""

    form = "fixed_sampler"
    _ranked: Sequence[Any] = ()

    def draw(self, size: int, chance: random.Random) -> list[Any]:
        if not self._ranked:
            most, end = max(map(len, self._batches)), time.monotonic() + _RANKING_SECONDS
            ranked = []
            for batch in chance.sample(self._batches, len(self._batches)):
                # Short batches go last, so that at the sampler's own size the batches are its own.
                ranked.append((len(batch) < most, count_values(self._dataset[batch[0]]), batch))
                if time.monotonic() > end:
                    break
            ranked.sort(key=lambda entry: entry[:2])
            self._ranked = [key for *_, batch in ranked for key in batch]
        return window(self._ranked, size, chance)

    def notes(self) -> dict[str, str]:
        return {
            "batches_replaced": f"Your batch sampler ({type(self._sampler).__name__}) cannot be "
            "resized, so it was replaced: its batches were split, or joined with ones of like "
            "length. To measure the sampler itself, give it a batch_size attribute that it reads "
            "on each pass."
        }


def _listed(sampler: Any) -> tuple[list[list[Any]], bool]:
    """The start of a pass, and whether that is all of it."""
    batches, count = [], 0
    for batch in filter(len, sampler):
        batches.append(list(batch))
        if (count := count + len(batch)) >= 4 * MAX_SAMPLES:
            return batches, False
    return batches, True


def _with_size(sampler: Any, size: int) -> Any:
    resized = copy.copy(sampler)
    resized.batch_size = size
    return resized


def _is_resizable(sampler: Any) -> bool:
    """Many samplers have the attribute, but make their batches once, when they are constructed."""
    if not isinstance(own := getattr(sampler, "batch_size", None), int):
        return False
    other = own // 2 or 2
    with contextlib.suppress(Exception):
        batches = itertools.islice(_with_size(sampler, other), _BATCHES_COUNTED)
        return max(map(len, batches)) == other
    return False
