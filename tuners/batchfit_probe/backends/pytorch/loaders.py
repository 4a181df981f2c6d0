"""Real data, read the way the user's DataLoader reads it."""

from __future__ import annotations

import heapq
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import asdict, replace
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_collate

from batchfit_probe.backends.pytorch import holding_out
from batchfit_probe.backends.pytorch.samplers import batch_size_of, order_of
from batchfit_probe.data import growth
from batchfit_probe.data.base import Data, Pass
from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.data.scan import MAX_SAMPLES, empty_dataset, scan
from batchfit_probe.data.structures import count_values, mapped
from batchfit_probe.data.windows import head, window
from batchfit_probe.protocol.messages import DataInfo, Failure, LoaderSettings, refusal

__all__ = ["batch_size_of", "open_source"]

_KEPT_SETTINGS = (
    "collate_fn",
    "multiprocessing_context",
    "num_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


def open_source(source: Any, seed: int, seconds: float, known: DataInfo | None) -> Data:
    """`source` is a Dataset or a DataLoader; `seconds` bounds the scan for large samples."""
    loader = source if isinstance(source, DataLoader) else _plain_loader(source)
    if loader.batch_sampler is None:
        raise refusal(
            "bad_dataset",
            "the DataLoader has batch_size=None, so its batches cannot be resized; "
            "use `dataset.batch` with a function that makes a batch of a given size",
        )
    is_stream = isinstance(loader.dataset, IterableDataset)
    data = _Stream(loader, seconds, known) if is_stream else _Indexed(loader, seed, seconds, known)
    if known:
        return data
    data.info = replace(data.info, batch_size=batch_size_of(source))
    if loader is not source:
        data.info = replace(data.info, form="stream" if is_stream else "dataset")
    if loader.batch_size == 1 and loader.collate_fn is default_collate:
        with as_data_errors():
            first = data.samples(2)
        if is_stream and loader is not source:
            growth.require_single_samples(first, "return a DataLoader of the stream")
        data.info = replace(data.info, notes=data.info.notes | growth.batched_notes(first))
    return data


def _plain_loader(dataset: Any) -> DataLoader[Any]:
    if isinstance(dataset, IterableDataset):
        return DataLoader(dataset)
    if not (hasattr(dataset, "__getitem__") and isinstance(dataset, Sized)):
        kind, fix = type(dataset).__name__, "return a Dataset or DataLoader"
        if hasattr(dataset, "train_dataloader"):
            fix = (
                "pass a Trainer too, as in batchfit.tune(trainer=..., model=..., dataset=...); or "
                'name a function that calls its setup("fit") and returns its train_dataloader(). '
                "Its batch hooks then do not run, so move any into the LightningModule"
            )
        raise refusal("bad_dataset", f"`dataset.source` returned {kind}; {fix}")
    if not len(dataset):
        raise empty_dataset()
    return DataLoader(dataset, shuffle=True)  # type: ignore[arg-type]


def _like(loader: DataLoader[Any], dataset: Any = None, **changes: Any) -> DataLoader[Any]:
    settings = {name: getattr(loader, name) for name in _KEPT_SETTINGS}
    return DataLoader(loader.dataset if dataset is None else dataset, **settings | changes)


def _changes(settings: LoaderSettings | None) -> dict[str, Any]:
    if settings is None:
        return {}
    prefetch = settings.prefetch if settings.workers else None
    pins = bool(settings.pin_memory)
    return {"num_workers": settings.workers, "prefetch_factor": prefetch, "pin_memory": pins}


def _describe(loader: DataLoader[Any], size: int | None, samples: Any, seconds: float) -> DataInfo:
    with as_data_errors():
        found = scan(samples, seconds)
    settings = LoaderSettings(loader.num_workers, loader.prefetch_factor, loader.pin_memory)
    return DataInfo(size, *found, loader=asdict(settings), drops_last=loader.drop_last)


def _require_growth(loader: DataLoader[Any], read: Callable[[int], list[Any]], size: int) -> None:
    if loader.collate_fn is not default_collate:
        growth.require_collate_grows(loader.collate_fn, read, size)


class _Indexed(Data):
    """One loader serves every batch size, so workers start once. It reads only the batches that
    are ordered, so workers rest while steps are timed."""

    def __init__(
        self, loader: DataLoader[Any], seed: int, seconds: float, known: DataInfo | None
    ) -> None:
        self._order = order = order_of(loader)
        self._wanted: list[list[Any]] = []
        self._loader = _like(
            loader, batch_sampler=self._wanted, persistent_workers=loader.num_workers > 0
        )
        if known is None:
            count = len(order.keys)
            picks = random.Random(seed).sample(range(count), min(count, MAX_SAMPLES))
            samples = ((pick, loader.dataset[order.keys[pick]]) for pick in picks)
            found = _describe(loader, order.epoch, samples, seconds)
            # By key where that can be sent, since the next probe's sampler may have another order.
            largest = [_as_index(order.keys, pick) for pick in found.largest]
            known = replace(found, largest=largest, drops_last=order.drops_last)
            known = replace(known, form=order.form, notes=order.notes())
        self.info, self.varies = known, known.varies
        # Each probe must time other batches, or a repeated visit would hide their spread.
        self._random = random.Random(None if self.varies else seed)

    def samples(self, count: int) -> list[Any]:
        return [self._loader.dataset[key] for key in self._order.keys[:count]]

    def typical(self, size: int) -> Any:
        return self._read([self._order.draw(size, self._random)])

    def worst(self, size: int) -> Any:
        _require_growth(self._loader, self.samples, size)
        keys = self._order.keys
        ranked = [index if _is_numbered(keys) else keys[index] for index in self.info.largest]
        largest = list(itertools.islice(itertools.cycle(ranked), size))
        # Every worker builds a batch, and the previous batch is alive while the next is read.
        count = max(1, self._loader.num_workers) + 1
        # A batch sampler makes some short batches too.
        drawn = sorted((self._order.draw(size, self._random) for _ in range(count + 8)), key=len)
        return self._read([*drawn[-count:-1], largest or drawn[-1]])

    def one_pass(self) -> Pass:
        keys, is_shuffled = self._order.keys, not self._order.keeps_neighbours
        return Pass(len(keys), is_shuffled, lambda at: self._read([[keys[n] for n in at]]))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        # The resting workers of the loader for trials would count against memory.
        self._loader._iterator = None
        pending: deque[list[Any]] = deque()

        def order() -> Iterator[list[Any]]:
            while True:
                pending.append(self._order.draw(size, self._random))
                yield pending[-1]

        with as_data_errors(None, lambda: self._read_each(pending[0])):
            for batch in _like(self._loader, batch_sampler=order(), **_changes(settings)):
                self.drawn = len(pending.popleft())
                yield batch

    def held_out(self, count: int, size: int) -> list[Any]:
        keys = holding_out.held_out_keys(self._order.keys, count)
        batches = [keys[start : start + size] for start in range(0, count, size)]
        here = _changes(LoaderSettings()) | {"multiprocessing_context": None, "timeout": 0}
        return list(_like(self._loader, batch_sampler=batches, **here))

    def others(self, count: int, size: int, seed: int) -> Iterator[Any]:
        self._loader._iterator, keys = None, self._order.keys
        held = holding_out.held_out_keys(keys, count)
        order = holding_out.other_batches(keys, held, size, seed, self._order.keeps_neighbours)
        return iter(_like(self._loader, batch_sampler=order))

    def _read(self, order: list[list[Any]]) -> Any:
        self._wanted[:], self.drawn = order, len(order[-1])
        last = None
        with as_data_errors(len(order[0]), lambda: self._read_each(itertools.chain(*order))):
            for batch in self._loader:
                last = batch
        return last

    def _read_each(self, keys: Iterable[Any]) -> None:
        for key in keys:
            self._loader.dataset[key]


def _is_numbered(keys: Sequence[Any]) -> bool:
    return hasattr(keys[0], "__index__")


def _as_index(keys: Sequence[Any], position: int) -> int:
    return int(keys[position]) if _is_numbered(keys) else position


class _Stream(Data):
    """An IterableDataset, which can only be read in its own order."""

    def __init__(self, loader: DataLoader[Any], seconds: float, known: DataInfo | None) -> None:
        self._loader = loader
        self._batches: Iterator[Any] | None = None
        self._largest: list[Any] = []
        self._batch_size = 0
        self._length = len(loader.dataset) if isinstance(loader.dataset, Sized) else None
        self.info = known or replace(
            _describe(loader, None, self._numbered(), seconds), form="stream_loader"
        )
        if known is None:
            self.info = replace(self.info, size=self._length)
        self.varies, self._random = self.info.varies, random.Random()
        # Read from its start each time, it would only ever give its first few batches.
        with as_data_errors():
            self._head = head(loader.dataset)[0] if self.varies else []  # type: ignore[var-annotated,arg-type]

    def samples(self, count: int) -> list[Any]:
        return self._head[:count] or list(itertools.islice(iter(self._loader.dataset), count))

    def typical(self, size: int) -> Any:
        if len(self._head) >= 8 * size:
            with as_data_errors(size):
                return self._collated(window(self._head, size, self._random))
        return self._next(size)

    def worst(self, size: int) -> Any:
        _require_growth(self._loader, self.samples, size)
        typical = self._next(size)
        if not self.info.varies:
            return typical
        # A stream cannot be indexed, so a few of its largest samples are kept and repeated.
        if not self._largest:
            wanted = set(self.info.largest[:4])
            start = itertools.islice(self._numbered(), max(wanted) + 1)
            self._largest = [sample for index, sample in start if index in wanted]
            # A shuffled stream has other samples at those places in each pass.
            self._largest += heapq.nlargest(1, self._head, key=count_values)
            self._largest.sort(key=count_values, reverse=True)
        return self._collated(itertools.islice(itertools.cycle(self._largest), size))

    def one_pass(self) -> Pass:
        with as_data_errors():
            kept = self._head or head(self._loader.dataset)[0]  # type: ignore[arg-type]
        return Pass(len(kept), False, lambda at: self._collated(kept[n] for n in at))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        if settings and settings.workers and not self._loader.num_workers:
            # Each worker would read the whole stream, and every sample would come twice.
            raise Failure("unsupported", "the stream is not known to split itself among workers")
        self.release()
        loader = _like(self._loader, batch_size=size, drop_last=True, **_changes(settings))
        while True:
            batches = iter(loader)
            if (first := next(batches, None)) is None:
                raise _too_few(size)
            yield first
            yield from batches

    def held_out(self, count: int, size: int) -> list[Any]:
        first = list(itertools.islice(iter(self._loader.dataset), count))
        return [self._collated(first[n : n + size]) for n in range(0, len(first), size)]

    def others(self, count: int, size: int, seed: int) -> Iterator[Any]:
        self.release()
        for epoch in itertools.count(seed << 16):
            rest = holding_out.RestOfStream(self._loader.dataset, count, epoch)
            batches = iter(_like(self._loader, rest, batch_size=size, drop_last=True))
            if (first := next(batches, None)) is None:
                raise holding_out.too_few(size)
            yield first
            yield from batches

    def release(self) -> None:
        self._batches = None

    def _collated(self, samples: Iterable[Any]) -> Any:
        # In new containers, since a collate function may change those that it gets.
        return self._loader.collate_fn([mapped(sample, lambda leaf: leaf) for sample in samples])

    def _next(self, size: int) -> Any:
        for _ in range(2):
            if self._batches is None or size != self._batch_size:
                self._batches = iter(_like(self._loader, batch_size=size, drop_last=True))
                self._batch_size = size
            with as_data_errors(size):
                if (batch := next(self._batches, None)) is not None:
                    return batch
            self._batches = None
        raise _too_few(size)

    def _numbered(self) -> Iterator[tuple[int, Any]]:
        count = 0
        for count, sample in enumerate(iter(self._loader.dataset), 1):
            yield count - 1, sample
        self._length = count


def _too_few(size: int) -> Failure:
    return Failure("size_limit", f"`dataset.source` gave fewer than the {size} samples asked for")
