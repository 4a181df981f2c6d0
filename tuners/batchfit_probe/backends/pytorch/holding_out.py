"""Splits a loader's samples into a few that judge the training, and the rest."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import IterableDataset

from batchfit_probe.protocol.messages import Failure

_SHUFFLED = 256


def held_out_keys(keys: Sequence[Any], count: int) -> list[Any]:
    """The same in every probe."""
    return [keys[place] for place in random.Random(0).sample(range(len(keys)), count)]


def other_batches(
    keys: Sequence[Any], held: Sequence[Any], size: int, seed: int, keeps_order: bool
) -> Iterator[list[Any]]:
    """Epoch after epoch. With `keeps_order` a batch is of neighbours, which may be alike in length,
    and only the batches are shuffled."""
    chance, left_out = torch.Generator().manual_seed(seed), set(map(_plain, held))
    if len(keys) - len(held) < size:
        raise too_few(size)
    while True:
        if keeps_order:
            starts = size * torch.randperm(-(-len(keys) // size), generator=chance)
            places = (starts[:, None] + torch.arange(size)).flatten() % len(keys)
        else:
            places = torch.randperm(len(keys), generator=chance)
        drawn = (keys[place] for part in places.split(4096) for place in part.tolist())
        kept = (key for key in drawn if _plain(key) not in left_out)
        if len(batch := list(itertools.islice(kept, size))) < size:
            raise too_few(size)
        while len(batch) == size:
            yield batch
            batch = list(itertools.islice(kept, size))


class RestOfStream(IterableDataset[Any]):
    """A stream without its first samples, shuffled a little so that seeds differ."""

    def __init__(self, stream: Any, skipped: int, seed: int) -> None:
        self._stream, self._skipped, self._chance = stream, skipped, random.Random(seed)

    def __iter__(self) -> Iterator[Any]:
        rest = itertools.islice(self._stream, self._skipped, None)
        waiting = list(itertools.islice(rest, _SHUFFLED))
        for sample in rest:
            place = self._chance.randrange(len(waiting))
            yield waiting[place]
            waiting[place] = sample
        yield from waiting


def too_few(size: int) -> Failure:
    return Failure("size_limit", f"fewer than {size} samples are left beside the held-out ones")


def _plain(key: Any) -> Any:
    """A tensor hashes by its identity, and a list not at all."""
    return key if type(key) is int else int(key) if hasattr(key, "__index__") else repr(key)
