"""Notices a moving average of the weights, whose decay is meant for a number of updates."""

from __future__ import annotations

import gc
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Values = tuple[float, ...]
VALUES_READ = 256
# Fewer may be close to a weight by chance.
_LEAST_VALUES = 32

# The updates after which the weights' copies are read.
_READINGS = (2, 3, 4)
_CLASS = re.compile(r"(?<![A-Z])EMA(?![A-Z]{2})|Ema(?![a-z])|ExponentialMovingAverage")
_FOR_A_FIGURE = re.compile(r"^tqdm\.|Meter|Metric|Loss")


class Copies(NamedTuple):
    """Some values of a few weights, and of the other tensors that are close to them."""

    weights: frozenset[Values] = frozenset()
    # Each with its count of writes, where there is one: a slow average may not have moved yet.
    others: frozenset[tuple[Values, int]] = frozenset()


class AverageWatch:
    """An average is a tensor that stays close to a weight, lags it, and is written in each step.
    One that begins later, or is updated only now and then, shows by the name of its class."""

    def __init__(self, read_copies: Callable[[], Copies]) -> None:
        self.is_found = False
        self._read_copies, self._updates = read_copies, 0
        self._readings: list[Copies] = []

    def note_update(self) -> None:
        self._updates += 1
        if self._updates in _READINGS:
            self._readings.append(self._read_copies())
        if self._updates == _READINGS[-1]:
            first, previous, last = self._readings
            written = {values for values, _ in last.others - first.others}
            lags = bool(first.others and written - previous.weights - last.weights)
            self.is_found = lags or any(map(_is_average, set(map(type, gc.get_objects()))))


def copies_of(
    weights: Sequence[Any], kind: type, others: Callable[[Any], bool], read: Callable[[Any], Values]
) -> Copies:
    """Among the live objects of this kind. `others` tells which of them may be one."""
    matrices = [weight for weight in weights if len(weight.shape) > 1]
    matrices = [weight for weight in matrices if math.prod(weight.shape) >= _LEAST_VALUES]
    picked = [matrices[index] for index in {0, len(matrices) // 2, -1}] if matrices else []
    known = [(tuple(weight.shape), read(weight)) for weight in picked]
    found = set()
    for own in gc.get_objects():
        if issubclass(type(own), kind) and others(own):
            alike = [values for shape, values in known if shape == tuple(own.shape)]
            if alike and any(_is_close(copy := read(own), values) for values in alike):
                found.add((copy, getattr(own, "_version", 0)))
    return Copies(frozenset(values for _, values in known), frozenset(found))


def rows_read(shape: Sequence[int]) -> int:
    """How many of the last rows are read. An embedding's first is often padding."""
    return math.ceil(VALUES_READ / math.prod(shape[1:]))


def _is_close(copy: Values, weight: Values) -> bool:
    return math.dist(copy, weight) < 0.7 * math.hypot(*weight)


def _is_average(kind: type) -> bool:
    name = f"{kind.__module__}.{kind.__name__}"
    return bool(_CLASS.search(kind.__name__)) and not _FOR_A_FIGURE.search(name)
