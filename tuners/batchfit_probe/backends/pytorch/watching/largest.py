"""Gives a watched program one batch of each dataset's largest samples."""

from __future__ import annotations

import random
from collections.abc import Sized
from typing import Any

from torch.utils.data import IterableDataset, default_collate

from batchfit_probe.data.scan import MAX_SAMPLES, scan
from batchfit_probe.loops.events import Epoch
from batchfit_probe.loops.watcher import Clock


class LargestSamples:
    """`covers` gets `longest_samples` once such a batch was given."""

    def __init__(self, clock: Clock, seconds: float, covers: set[str]) -> None:
        self._clock, self._seconds, self._covers = clock, seconds, covers
        self._seen: set[int] = set()

    def once_for(self, loader: Any, epoch: Epoch, batch: Any) -> Any:
        dataset, size = loader.dataset, epoch.batch_size
        if id(dataset) in self._seen:
            return batch
        self._seen.add(id(dataset))
        # The default way to collate needs samples of one shape.
        may_vary = loader.collate_fn is not default_collate or size == 1
        is_indexed = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
        if not (size and may_vary and is_indexed and isinstance(next(iter(loader.sampler)), int)):
            return batch
        with self._clock.stopped():
            picks = random.Random(0).sample(range(len(dataset)), min(len(dataset), MAX_SAMPLES))
            found = scan(((pick, dataset[pick]) for pick in picks), self._seconds)
            if not found.varies:
                return batch
            self._covers.add("longest_samples")
            largest = (found.largest * size)[: min(size, len(dataset))]
            return loader.collate_fn([dataset[index] for index in largest])
