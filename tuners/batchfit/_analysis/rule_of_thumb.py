"""The rule of thumb: straight lines through the trials' step times and memory."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from batchfit._records.recommendation import Figure, RuleOfThumb
from batchfit._records.trial import Trial
from batchfit._search.history import PASSED
from batchfit._units import MIB

_MIN_SIZES = 3
# A fit is poor beyond this typical error: of a step's time, and of the range of memory.
_TIME_ERROR, _MEMORY_ERROR = 0.15, 0.1
# Less than this is lost in an allocator's own steps.
_MIN_MEMORY_RANGE = 32 * MIB


class LinearCost(NamedTuple):
    """A cost against batch size."""

    fixed: float
    per_sample: float


class Shape:
    """What one dtype's trials on one device show."""

    def __init__(
        self, trials: Iterable[Trial], memory_target: float, most: float = np.inf, ranks: int = 1
    ) -> None:
        """`most` is the largest size that the limits allow, and `ranks` share each rate."""
        self._most = most
        self._trials = list(trials)
        self._target = memory_target
        self.rates = rates_by_size(self._trials)
        self._seconds = {size: size * ranks / rate for size, rate in self.rates.items()}
        self._memory: dict[int, float] = {}
        for trial in self._trials:
            if trial.peak_memory_bytes and trial.timings:
                self._memory.setdefault(trial.batch_size, trial.peak_memory_bytes)

    def smaller(self, size: int) -> int | None:
        """The nearest measured size that is clearly below `size`."""
        return max((n for n in self.rates if 1.5 * n <= size), default=None)

    def fixed_share(self, size: int) -> float | None:
        """How much of a step at `size` would remain with no samples in it."""
        if (near := self.smaller(size)) is None or size not in self.rates:
            return None
        whole = self._seconds[size]
        # A line from afar overstates it where the curve bends, and a near one is noisy.
        fixed = min(
            (self._seconds[n] * size - whole * n) / (size - n) for n in (near, min(self.rates))
        )
        return min(1.0, max(0.0, fixed / whole))

    def largest(self) -> Figure | None:
        fitting = [t.batch_size for t in self._trials if t.status in PASSED]
        too_large = min(filter(None, map(self._ran_out, self._trials)), default=None)
        known = max((n for n in fitting if n < (too_large or np.inf)), default=None)
        line = self._memory_line()
        predicted = line and int((self._target - line.fixed) / line.per_sample)
        if known is None:
            return None
        if min(too_large or np.inf, predicted or np.inf) <= max(1.15 * known, known + 1):
            return Figure(value=known, basis="measured")
        if not predicted:
            return None
        return Figure(value=min(predicted, (too_large or np.inf) - 1), basis="extrapolated")

    def is_at_memory_limit(self, size: int) -> bool:
        largest = self.largest()
        has_failed = any(0 < self._ran_out(trial) <= 2 * size for trial in self._trials)
        return has_failed or (largest is not None and largest.value < min(2 * size, self._most))

    def rule_of_thumb(self) -> RuleOfThumb:
        figures = {"largest_batch_size": self.largest(), "efficient_batch_size": self._efficient()}
        if line := self._time_line():
            top = max(self._seconds)
            figures["step_ms"] = _figure(1000 * line.fixed, min(self._seconds) <= 4)
            figures["sample_ms"] = _figure(
                1000 * line.per_sample, top * line.per_sample > line.fixed
            )
        if line := self._memory_line():
            figures["fixed_memory_bytes"] = _figure(round(line.fixed), min(self._memory) <= 4)
            figures["sample_memory_bytes"] = _figure(round(line.per_sample), True)
        return RuleOfThumb(**figures)

    def _ran_out(self, trial: Trial) -> int:
        is_over = (trial.peak_memory_bytes or np.inf) > self._target
        return trial.batch_size * (
            trial.status == "oom" or (trial.status == "over_budget" and is_over)
        )

    def _efficient(self) -> Figure | None:
        """The smallest batch with 90% of the peak, which may lie beyond what could be run."""
        if len(self.rates) < _MIN_SIZES:
            return None
        best = max(self.rates, key=self.rates.__getitem__)
        if best < max(self.rates) or (self.fixed_share(best) or 0) <= 0.1:
            enough = (n for n, rate in self.rates.items() if rate >= 0.9 * self.rates[best])
            return Figure(value=min(enough), basis="measured")
        line = self._time_line()
        return line and _figure(round(9 * line.fixed / line.per_sample), False)

    def _time_line(self) -> LinearCost | None:
        line, errors = _fit(self._seconds, is_relative=True)
        has_slope = line and line.per_sample * max(self._seconds) > _TIME_ERROR * line.fixed
        return line if has_slope and errors <= _TIME_ERROR else None

    def _memory_line(self) -> LinearCost | None:
        line, errors = _fit(self._memory, is_relative=False)
        extent = line.per_sample * (max(self._memory) - min(self._memory)) if line else 0
        return line if extent >= _MIN_MEMORY_RANGE and errors <= _MEMORY_ERROR * extent else None


def rates_by_size(trials: Iterable[Trial]) -> dict[int, float]:
    found = defaultdict(list)
    for trial in trials:
        if trial.samples_per_second and trial.status not in ("numerics", "interrupted"):
            found[trial.batch_size].append(trial.samples_per_second)
    return {size: statistics.geometric_mean(rates) for size, rates in sorted(found.items())}


def _figure(value: float, is_measured: bool) -> Figure:
    return Figure(value=value, basis="measured" if is_measured else "extrapolated")


def _fit(points: Mapping[int, float], is_relative: bool) -> tuple[LinearCost | None, float]:
    """The least-squares line, and its typical error."""
    if len(points) < _MIN_SIZES:
        return None, np.inf
    sizes, values = np.array(list(points.items()), float).T
    weights = 1 / values if is_relative else np.ones_like(values)
    slope, fixed = np.polyfit(sizes, values, 1, w=weights)
    line = LinearCost(max(0.0, float(fixed)), float(slope))
    misses = (line.fixed + line.per_sample * sizes - values) * weights
    return line if slope > 0 else None, float(np.sqrt((misses**2).sum() / (len(points) - 2)))
