"""A second loader over a program's dataset, whose batches the program gets in place of its own."""

from __future__ import annotations

from typing import Any

from torch.utils import data

from batchfit_probe.loops.switching import Switch


def is_replaceable(loader: Any) -> bool:
    """Its batches must be plain runs of its sampler's indices."""
    return type(loader.batch_sampler) is data.BatchSampler


def _reading(loader: Any) -> tuple[type, int | None]:
    sampler = loader.sampler
    return type(sampler), len(getattr(sampler, "indices", ())) or None


class Substitute:
    """It starts over for ever, so the program stays within one epoch unless it counts batches."""

    def __init__(self, own: Any) -> None:
        self._own, self._loader = own, own
        self._batches: Any = None
        self._is_stale = False

    def replaces(self, loader: Any) -> bool:
        """Also a loader that the program makes anew for each epoch, but not one that reads another
        split of the same dataset."""
        own = self._own
        return (
            loader is not None
            and loader is not self._loader
            and loader.dataset is own.dataset
            and _reading(loader) == _reading(own)
        )

    def is_endless_for(self, loader: Any) -> bool:
        """Another loader may be one that evaluates, and that has to end."""
        return loader is self._own

    def switch(self, switch: Switch) -> None:
        own = self._own
        workers = own.num_workers if switch.workers is None else switch.workers
        is_stream = isinstance(own.dataset, data.IterableDataset)
        self._loader = data.DataLoader(
            own.dataset,
            switch.batch_size,
            sampler=None if is_stream else own.batch_sampler.sampler,
            num_workers=workers,
            collate_fn=own.collate_fn,
            pin_memory=switch.pin_memory or own.pin_memory,
            drop_last=True,
            worker_init_fn=own.worker_init_fn,
            multiprocessing_context=own.multiprocessing_context,
            prefetch_factor=(switch.prefetch_factor or own.prefetch_factor) if workers else None,
            persistent_workers=own.persistent_workers,
        )
        # The old workers are stopped while the program is paused, and could not be ended now.
        self._is_stale = True

    def next_batch(self) -> Any:
        for _ in range(2):
            if self._is_stale:
                self._batches = None
                self._batches, self._is_stale = iter(self._loader), False
            try:
                return next(self._batches)
            except StopIteration:
                self._is_stale = True
        raise ValueError("the dataset has fewer samples than one batch")
