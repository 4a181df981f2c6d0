"""Chooses the batches of a timed block, where batches differ in how much they hold."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from batchfit_probe.data.base import Data
from batchfit_probe.data.structures import count_values

# How far a block's mean batch may be from the data's, and how well that is to be known.
_TOLERANCE, _MEAN_ERROR = 0.05, 0.02
_LEAST_SECONDS = 0.15
_LEAST_DRAWS, _MOST_DRAWS = 16, 4096
# How many batches are passed over for one that ends the block at once.
_PATIENCE = 8


class Spread:
    """Draws a new batch for each step. A few random batches may be far lighter or heavier than an
    epoch's, so a block ends with those that bring its mean to that of all batches drawn.

    The untimed work is kept to about that of the steps, so a slow loader's batches are repeated.
    """

    def __init__(self, data: Data, size: int, worst_values: int, worst_seconds: float) -> None:
        self._data, self._size = data, size
        self._draws = self._sum = self._squares = 0
        self._step_seconds = worst_seconds
        self._patience_seconds = max(_LEAST_SECONDS, worst_seconds)
        start = time.perf_counter()
        while not self._draws or time.perf_counter() - start < self._patience_seconds:
            self._draw()
            if not data.varies or self._draws == _MOST_DRAWS or self._is_known(worst_values):
                break
        self._load_seconds = (time.perf_counter() - start) / self._draws

    def block(self, steps: int, load: Callable[[Any], None]) -> Iterator[int]:
        """Calls `load` with each batch, and then yields how many steps to take on it."""
        done = values = 0
        stepping, start = 0.0, time.perf_counter()
        allowed = max(_LEAST_SECONDS, steps * self._step_seconds)
        end = math.inf
        while done < steps or (self._is_off(values, done) and time.perf_counter() < end):
            began = time.perf_counter()
            left = max(1, steps - done)
            affordable = (allowed - (began - start - stepping)) / self._load_seconds
            count = math.ceil(left / max(1.0, affordable)) if self._data.varies else left
            if count < left:
                batch, held = self._draw()
            else:
                end = min(end, began + 3 * self._patience_seconds + left * self._step_seconds)
                batch, held = self._balancing(values, done, count, end)
            load(batch)
            loaded = time.perf_counter()
            if count < left:
                self._load_seconds = (3 * self._load_seconds + loaded - began) / 4
            yield count
            stepping += time.perf_counter() - loaded
            done, values = done + count, values + count * held
        self._step_seconds = stepping / done

    def _balancing(self, values: int, done: int, count: int, end: float) -> tuple[Any, int]:
        """A batch that brings the block to the mean, or else one that brings it nearer."""
        passed = 0
        while True:
            batch, held = self._draw()
            mean, passed = self._sum / self._draws, passed + 1
            if not self._is_off(values + count * held, done + count):
                return batch, held
            is_opposite = (held - mean) * (values - mean * done) <= 0
            if (is_opposite and (done or passed > _PATIENCE)) or time.perf_counter() > end:
                return batch, held

    def _draw(self) -> tuple[Any, int]:
        held = count_values(batch := self._data.typical(self._size))
        self._draws, self._sum = self._draws + 1, self._sum + held
        self._squares += held**2
        return batch, held

    def _is_off(self, values: int, steps: int) -> bool:
        expected = steps * self._sum / self._draws
        return abs(values - expected) > _TOLERANCE * expected

    def _is_known(self, worst: int) -> bool:
        """The worst batch counts as one more, since a rare one may not have come up yet."""
        mean = self._sum / self._draws
        scatter = max(0.0, self._squares - self._sum * mean) + (worst - mean) ** 2
        return self._draws >= _LEAST_DRAWS and math.sqrt(scatter) <= _MEAN_ERROR * self._sum
