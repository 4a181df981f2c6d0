"""Real data, read the way the user's DataLoader reads it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence, Sized
from dataclasses import asdict, replace
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, RandomSampler, SequentialSampler

from batchfit_probe.backends.pytorch.batches import count_samples
from batchfit_probe.data.base import Data, as_data_errors, require_full
from batchfit_probe.data.scan import MAX_SAMPLES, scan
from batchfit_probe.protocol.messages import DataInfo, Failure, LoaderSettings, refusal

_BATCHES_COUNTED = 32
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
    if not isinstance(source, DataLoader):
        if not isinstance(source, IterableDataset) and not hasattr(source, "__getitem__"):
            raise refusal(
                "bad_dataset",
                f"dataset.source returned {type(source).__name__}; return a Dataset or DataLoader",
            )
        source = DataLoader(source)
    if source.batch_sampler is None:
        raise refusal(
            "bad_dataset",
            "the DataLoader has batch_size=None, so its batches cannot be resized; "
            "use dataset.batch with a function that makes a batch of a given size",
        )
    if isinstance(source.dataset, IterableDataset):
        return _Stream(source, seconds, known)
    return _Indexed(source, seed, seconds, known)


def batch_size_of(source: Any) -> int | None:
    """What a DataLoader is set to; None for a dataset, and for batches of varying size."""
    sampler = source.batch_sampler if isinstance(source, DataLoader) else None
    if sampler is None or isinstance(getattr(sampler, "batch_size", None), int):
        return getattr(sampler, "batch_size", None)
    sizes = [len(batch) for batch in itertools.islice(sampler, _BATCHES_COUNTED)]
    # One of them may be an epoch's short last batch.
    return max(sizes) if sizes and sizes.count(max(sizes)) >= len(sizes) - 1 else None


def _like(loader: DataLoader[Any], **changes: Any) -> DataLoader[Any]:
    settings = {name: getattr(loader, name) for name in _KEPT_SETTINGS}
    return DataLoader(loader.dataset, **settings | changes)


def _changes(settings: LoaderSettings | None) -> dict[str, Any]:
    if settings is None:
        return {}
    prefetch = settings.prefetch if settings.workers else None
    pins = bool(settings.pin_memory)
    return {"num_workers": settings.workers, "prefetch_factor": prefetch, "pin_memory": pins}


def _describe(loader: DataLoader[Any], size: int | None, samples: Any, seconds: float) -> DataInfo:
    found = scan(samples, seconds)
    settings = LoaderSettings(loader.num_workers, loader.prefetch_factor, loader.pin_memory)
    return DataInfo(size, *found, loader=asdict(settings), drops_last=loader.drop_last)


class _Indexed(Data):
    """One loader serves every batch size, so workers start once. It reads only the batches that
    are ordered, so workers rest while steps are timed."""

    varies = True

    def __init__(
        self, loader: DataLoader[Any], seed: int, seconds: float, known: DataInfo | None
    ) -> None:
        self._random = random.Random(seed)
        self._population: Sequence[int]
        if isinstance(loader.sampler, SequentialSampler | RandomSampler):
            self._population = range(len(loader.dataset))  # type: ignore[arg-type]
        else:
            # A sampler without a length may never end.
            most = None if isinstance(loader.sampler, Sized) else MAX_SAMPLES
            self._population = list(itertools.islice(loader.sampler, most))
        self._order: list[list[int]] = []
        self._loader = _like(
            loader, batch_sampler=self._order, persistent_workers=loader.num_workers > 0
        )
        size = len(self._population)
        picks = self._random.sample(range(size), min(size, MAX_SAMPLES))
        samples = ((pick, loader.dataset[self._population[pick]]) for pick in picks)
        self.info = known or _describe(loader, size, samples, seconds)
        self.varies = self.info.varies

    def typical(self, size: int) -> Any:
        return self._read([self._draw(size)])

    def worst(self, size: int) -> Any:
        largest = list(itertools.islice(itertools.cycle(self.info.largest), size))
        # Every worker builds a batch, and the previous batch is alive while the next is read.
        others = [self._draw(size) for _ in range(max(1, self._loader.num_workers))]
        return self._read([*others, largest or self._draw(size)])

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        # The resting workers of the loader for trials would count against memory.
        self._loader._iterator = None
        order = ([self._population[pick] for pick in self._draw(size)] for _ in itertools.count())
        yield from _like(self._loader, batch_sampler=order, **_changes(settings))

    def _draw(self, size: int) -> list[int]:
        count = len(self._population)
        return self._random.sample(range(count), min(size, count))

    def _read(self, order: list[list[int]]) -> Any:
        self._order[:] = [[self._population[pick] for pick in picks] for picks in order]
        last = None
        with as_data_errors(len(order[0])):
            for batch in self._loader:
                last = batch
        return last


class _Stream(Data):
    """An IterableDataset, which can only be read in its own order."""

    def __init__(self, loader: DataLoader[Any], seconds: float, known: DataInfo | None) -> None:
        self._loader = loader
        self._batches: Iterator[Any] | None = None
        self._largest: list[Any] = []
        self._batch_size = 0
        self._length = len(loader.dataset) if isinstance(loader.dataset, Sized) else None
        self.info = known or _describe(loader, None, self._numbered(), seconds)
        if self._length is not None:
            self.info = replace(self.info, size=self._length)
        self.varies = self.info.varies

    def typical(self, size: int) -> Any:
        for _ in range(2):
            if self._batches is None or size != self._batch_size:
                self._batches = iter(_like(self._loader, batch_size=size, drop_last=True))
                self._batch_size = size
            with as_data_errors(size):
                if (batch := next(self._batches, None)) is not None:
                    return batch
            self._batches = None
        batch = next(iter(_like(self._loader, batch_size=size)))
        require_full(count_samples(batch, size), size, "dataset.source")
        return batch

    def worst(self, size: int) -> Any:
        typical = self.typical(size)
        if not self.info.varies:
            return typical
        # A stream cannot be indexed, so a few of its largest samples are kept and repeated.
        if not self._largest:
            wanted = set(self.info.largest[:4])
            head = itertools.islice(self._numbered(), max(wanted) + 1)
            self._largest = [sample for index, sample in head if index in wanted]
        return self._loader.collate_fn(list(itertools.islice(itertools.cycle(self._largest), size)))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        if settings and settings.workers and not self._loader.num_workers:
            # Each worker would read the whole stream, and every sample would come twice.
            raise Failure("unsupported", "the stream is not known to split itself among workers")
        self.release()
        loader = _like(self._loader, batch_size=size, **_changes(settings))
        while True:
            yield from loader

    def release(self) -> None:
        self._batches = None

    def _numbered(self) -> Iterator[tuple[int, Any]]:
        count = 0
        for count, sample in enumerate(iter(self._loader.dataset), 1):
            yield count - 1, sample
        self._length = count
