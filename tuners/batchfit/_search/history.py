"""What the trials so far establish: which points work, and where each dtype ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from batchfit._records.trial import Trial
from batchfit._search.bench import Point, Question
from batchfit._search.reach import reach
from batchfit._search.statistics import steady_log_rate, step_noise

PASSED = ("ok", "pruned")
# A batch of one fails for reasons of its own: BatchNorm, squeeze(), a variance of nothing.
_FLOOR_STATUSES = ("error", "size_limit", "numerics")
# At small sizes even native half precision can be twice as slow, from casting alone.
_CLEARLY_SLOWER, _CLEARLY_SLOWER_EMULATED = 3.0, 1.3


def point_of(trial: Trial) -> Point:
    return Point(trial.batch_size, trial.dtype)


class Track:
    """One dtype's trials."""

    def __init__(self, trials: list[Trial], question: Question, floor: int) -> None:
        # The smallest size worth running.
        self.floor = floor
        self.trials = [trial for trial in trials if trial.batch_size >= floor]
        self.failures = [trial for trial in self.trials if trial.status not in PASSED]
        self.timed = [trial for trial in self.trials if trial.timings]
        self._question = question
        limit = question.spec.limits.latency_ms
        self._gauges = [
            (self._readings(_memory), question.memory_target, float(question.memory_budget))
        ]
        if limit is not None:
            self._gauges.append((self._readings(_latency), limit, math.inf))
        self.ceiling = min((trial.batch_size for trial in self.failures), default=math.inf)
        is_wrong = any(t.status == "numerics" and t.purpose == "confirm" for t in self.failures)
        # The sizes that passed and are not overruled by a later failure.
        self.working = sorted(
            size
            for size in {trial.batch_size for trial in self.trials if trial.status in PASSED}
            if size < self.ceiling
            and not is_wrong
            and all(readings.get(size, 0) <= target for readings, target, _ in self._gauges)
        )

    @cached_property
    def reach(self) -> float:
        """The largest size predicted to work."""
        start = self.working[-1]
        size = min(reach(readings, start, *limits) for readings, *limits in self._gauges)
        if len(self.working) == 1:
            # A second reading is the only way to learn what a sample costs.
            size = max(size, self._question.sizes.above(start))
        if not self.failures:
            return size
        lowest = min(self.failures, key=lambda trial: trial.batch_size)
        if lowest.status == "timeout":
            return start  # looking for the edge of a hang costs a time-out per step
        if lowest.status == "over_budget" and lowest.timings:
            return min(size, self.ceiling - 1)
        return min(size, math.sqrt(start * self.ceiling) + 0.5, self.ceiling - 1)

    def _readings(self, read: Callable[[Trial], float | None]) -> dict[int, float]:
        """The first reading at each size, raised by what failed confirmations showed it to miss."""
        first: dict[int, float] = {}
        missed: dict[int, float] = {}
        for trial in self.trials:
            if (value := read(trial)) is not None:
                first.setdefault(trial.batch_size, value)
                if trial.status == "over_budget":
                    missed[trial.batch_size] = max(0.0, value - first[trial.batch_size])
        return {
            size: value + max((m * size / n for n, m in missed.items() if n >= size), default=0)
            for size, value in first.items()
        }


def _memory(trial: Trial) -> float | None:
    return trial.peak_memory_bytes


def _latency(trial: Trial) -> float | None:
    return trial.latency_ms.p95 if trial.latency_ms else None


class History:
    def __init__(self, trials: Sequence[Trial], question: Question) -> None:
        self.trials = trials
        self.question = question
        self.noise = step_noise(trials)
        self.tracks = {
            dtype: Track([t for t in trials if t.dtype == dtype], question, self._floor(dtype))
            for dtype in dict.fromkeys((*question.dtypes, question.baseline.dtype))
        }

    @cached_property
    def is_broken(self) -> bool:
        """Whether the untouched model fails by itself, so that no other dtype is worth trying."""
        return any(
            not track.working and track.failures[0].status in ("error", "crashed", "timeout")
            for dtype, track in self.tracks.items()
            if dtype in ("fp32", "as-is") and track.failures and not self.candidates
        )

    @cached_property
    def slow_dtypes(self) -> dict[str, tuple[float, Point]]:
        """Dtypes clearly slower than a more precise one: how many times, and than which point."""
        slow = {}
        for index, dtype in enumerate(self.question.dtypes):
            rates = self._log_rates(dtype)
            bar = _CLEARLY_SLOWER_EMULATED if dtype in self.question.emulated else _CLEARLY_SLOWER
            for other in self.question.dtypes[:index]:
                other_rates = self._log_rates(other)
                if size := max(set(rates) & set(self.tracks[other].working), default=0):
                    times = math.exp(other_rates[size] - rates[size])
                    if times >= bar * (1 + self.noise):
                        slow[dtype] = (times, Point(size, other))
                        break
        return slow

    @cached_property
    def live_dtypes(self) -> list[str]:
        dtypes = self.question.dtypes
        return [d for d in dtypes if self.tracks[d].working and d not in self.slow_dtypes]

    @cached_property
    def candidates(self) -> list[Point]:
        """The points that could be recommended."""
        points = (Point(n, dtype) for dtype in self.live_dtypes for n in self.tracks[dtype].working)
        return [point for point in points if self.question.allows(point)]

    def visits(self, point: Point, *purposes: str) -> list[Trial]:
        found = [trial for trial in self.trials if point_of(trial) == point]
        return [trial for trial in found if not purposes or trial.purpose in purposes]

    def _floor(self, dtype: str) -> int:
        at_one = [trial for trial in self.trials if trial.batch_size == 1]
        # A dtype that has not tried a batch of one goes by those that have.
        verdicts = [trial for trial in at_one if trial.dtype == dtype][:1] or at_one
        is_floor = any(trial.status in _FLOOR_STATUSES for trial in verdicts)
        return self.question.sizes.above(int(is_floor)) or self.question.sizes.above(0)

    def _log_rates(self, dtype: str) -> dict[int, float]:
        timed = self.tracks[dtype].timed
        return {t.batch_size: steady_log_rate(t.timings, self.noise)[0] for t in timed}
