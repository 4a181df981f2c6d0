"""What the trials so far establish: which points work, and where each variant ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from batchfit._records.trial import Trial
from batchfit._search.bench import Point, Variant
from batchfit._search.question import Question
from batchfit._search.reach import Gauge
from batchfit._search.statistics import steady_log_rate, step_noise

PASSED = ("ok", "pruned")
# A batch of one fails for reasons of its own: BatchNorm, squeeze(), a variance of nothing.
_FLOOR_STATUSES = ("error", "size_limit", "numerics")


class VariantHistory:
    """One variant's trials."""

    def __init__(self, trials: list[Trial], question: Question, floor: int) -> None:
        # The smallest size worth running.
        self.floor = floor
        self.trials = [trial for trial in trials if trial.batch_size >= floor]
        self.failures = [trial for trial in self.trials if trial.status not in PASSED]
        self.timed = [trial for trial in self.trials if trial.timings]
        self._question = question
        memory = self._readings(lambda trial: trial.peak_memory_bytes)
        self._gauges = [Gauge(memory, question.memory_target, question.memory_budget)]
        if limit := question.limits.latency_ms:
            latency = self._readings(lambda t: t.latency_ms.p95 if t.latency_ms else None)
            self._gauges.append(Gauge(latency, limit, math.inf))
        self.ceiling = min((trial.batch_size for trial in self.failures), default=math.inf)
        is_wrong = any(t.status == "numerics" and t.purpose == "confirm" for t in self.failures)
        # The sizes that passed and are not overruled by a later failure.
        self.working = sorted(
            size
            for size in {trial.batch_size for trial in self.trials if trial.status in PASSED}
            if size < self.ceiling
            and not is_wrong
            and all(gauge.readings.get(size, 0) <= gauge.target for gauge in self._gauges)
        )

    @cached_property
    def reach(self) -> float:
        """The largest size predicted to work."""
        start = self.working[-1]
        size = min(gauge.reach(start, self._question.policy) for gauge in self._gauges)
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


class History:
    """All of a search's trials."""

    def __init__(self, trials: Sequence[Trial], question: Question) -> None:
        self.trials = trials
        self.question = question
        self.noise = step_noise(trials, question.policy)
        self._visits: dict[Point, list[Trial]] = {}
        own: dict[Variant, list[Trial]] = {variant: [] for variant in question.measured_variants}
        for trial in trials:
            self._visits.setdefault(point := Point.of(trial), []).append(trial)
            own[point.variant].append(trial)
        self.variants = {v: VariantHistory(own[v], question, self._floor(v)) for v in own}

    @cached_property
    def is_broken(self) -> bool:
        """Whether the untouched model fails by itself, so that no other dtype is worth trying."""
        return any(
            not own.working and own.failures[0].status in ("error", "crashed", "timeout")
            for variant, own in self.variants.items()
            if str(variant) in ("fp32", "as-is") and own.failures and not self.candidates
        )

    @cached_property
    def slow_variants(self) -> dict[Variant, tuple[float, Point]]:
        """Those clearly slower than a more precise one: how many times, and than which point."""
        slow, question, policy = {}, self.question, self.question.policy
        for index, variant in enumerate(question.variants):
            is_emulated = variant.dtype in question.emulated
            bar = policy.slow_factor_emulated if is_emulated else policy.slow_factor
            for other in question.variants[:index]:
                rates, other_rates = self._log_rates(variant), self._log_rates(other)
                if size := max(set(rates) & set(self.variants[other].working), default=0):
                    times = math.exp(other_rates[size] - rates[size])
                    if times >= bar * (1 + self.noise):
                        slow[variant] = (times, other.at(size))
                        break
        return slow

    @cached_property
    def live(self) -> dict[Variant, VariantHistory]:
        """The variants that are still searched."""
        searched = (v for v in self.question.variants if v not in self.slow_variants)
        return {v: self.variants[v] for v in searched if self.variants[v].working}

    @cached_property
    def candidates(self) -> list[Point]:
        """The points that could be recommended."""
        points = (variant.at(size) for variant, own in self.live.items() for size in own.working)
        return [point for point in points if self.question.allows(point)]

    def visits(self, point: Point, *purposes: str) -> list[Trial]:
        found = self._visits.get(point, [])
        return [trial for trial in found if not purposes or trial.purpose in purposes]

    def _floor(self, variant: Variant) -> int:
        # A variant that has not tried a batch of one goes by those that have.
        verdicts = self.visits(variant.at(1))[:1] or [t for t in self.trials if t.batch_size == 1]
        is_floor = any(trial.status in _FLOOR_STATUSES for trial in verdicts)
        return self.question.sizes.above(int(is_floor)) or self.question.sizes.above(0)

    def _log_rates(self, variant: Variant) -> dict[int, float]:
        timed, policy = self.variants[variant].timed, self.question.policy
        return {t.batch_size: steady_log_rate(t.timings, self.noise, policy)[0] for t in timed}
