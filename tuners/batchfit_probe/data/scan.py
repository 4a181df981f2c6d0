"""Finds a dataset's largest samples, which decide whether a batch size survives an epoch."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from batchfit_probe.data.structures import attributes, parts_of
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal

MAX_SAMPLES = 50_000
_KEPT = 4096


class Scan(NamedTuple):
    """How many samples were read, whether their shapes differ, and the indices of the largest."""

    scanned: int
    varies: bool
    largest: list[int]


def scan_seconds(job: Job) -> float:
    return min(10.0, job["limits"]["time"] / 10)


def empty_dataset() -> Exception:
    return refusal("bad_dataset", "the dataset is empty; check its path and `dataset.args`")


def scan(samples: Iterable[tuple[int, Any]], seconds: float) -> Scan:
    """Rank `(index, sample)` pairs by size, for at most `seconds`.

    The record holder of each dimension comes first, since padding takes the largest of each.
    """
    deadline = time.monotonic() + seconds
    sizes: dict[int, int] = {}
    records: dict[tuple[int, int], tuple[int, int]] = {}
    distinct: set[tuple[tuple[int, ...], ...]] = set()
    for index, sample in samples:
        shapes = tuple(_shapes(sample))
        sizes[index] = sum(map(math.prod, shapes))
        if len(distinct) < 2:
            distinct.add(shapes)
        for part, shape in enumerate(shapes[:8]):
            for axis, length in enumerate(shape):
                records[part, axis] = max(records.get((part, axis), (0, 0)), (length, index))
        if len(sizes) >= MAX_SAMPLES or time.monotonic() > deadline:
            break
    if not sizes:
        raise empty_dataset()
    if len(distinct) < 2:
        return Scan(len(sizes), False, [])
    ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_KEPT]
    top_lengths = {index for _, index in records.values() if index in sizes}
    first = [ranked[0], *sorted(top_lengths, key=sizes.__getitem__, reverse=True)]
    return Scan(len(sizes), True, list(dict.fromkeys(first + ranked)))


def _shapes(value: Any, depth: int = 8) -> Iterator[tuple[int, ...]]:
    if (parts := parts_of(value)) is not None:
        is_numbers = all(isinstance(item, int | float) for item in parts[:8])
        if isinstance(value, list | tuple) and len(value) > 2 and is_numbers:
            yield (len(value),)
            return
    elif hasattr(value, "shape"):
        yield tuple(value.shape)
    elif hasattr(value, "getbands"):  # a PIL image
        yield tuple(value.size)
    elif isinstance(value, str | bytes):
        yield (len(value),)
    else:
        parts = list(attributes(value).values())
    for part in parts if parts and depth else ():
        yield from _shapes(part, depth - 1)
