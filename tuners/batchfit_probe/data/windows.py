"""Batches from samples whose order matters, as it does when they are sorted or bucketed."""

from __future__ import annotations

import random
import time
from collections.abc import Iterable, Sequence
from typing import TypeVar

from batchfit_probe.data.scan import MAX_SAMPLES
from batchfit_probe.data.structures import count_values

_Item = TypeVar("_Item")
# What is kept of a stream in each probe. On a CPU it counts towards the memory measured.
_HEAD_VALUES, _HEAD_SECONDS = 4 * 2**20, 1.0


def window(items: Sequence[_Item], size: int, chance: random.Random) -> list[_Item]:
    """One of the full batches that a pass in this order makes."""
    start = chance.randrange(max(1, len(items) // size)) * size
    return [items[(start + n) % len(items)] for n in range(size)]


def head(stream: Iterable[_Item]) -> tuple[list[_Item], bool]:
    """As much of a stream's start as can be kept, and whether that is all of it."""
    kept, room, end = [], _HEAD_VALUES, time.monotonic() + _HEAD_SECONDS
    for item in stream:
        kept.append(item)
        room -= count_values(item)
        if room < 0 or len(kept) == MAX_SAMPLES or time.monotonic() > end:
            return kept, False
    return kept, True
