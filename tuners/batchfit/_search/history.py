"""What the trials so far establish: which points work, and where each variant ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from batchfit._records.trial import Trial
from batchfit._search.bench import Point, Variant
from batchfit._search.contests import Contest, contests_in
from batchfit._search.latencies import latency_limits
from batchfit._search.question import Question
from batchfit._search.reach import Gauge
from batchfit._search.statistics import steady_log_rate, step_noise

PASSED = ("ok", "pruned")
# Failures that may have nothing to do with the batch's size.
DOUBTFUL = ("error", "crashed", "timeout", "size_limit", "numerics")
# The purposes of long runs, each in a new probe.
LONG = ("confirm", "baseline", "comparison", "repeat")
NO_ROOM = ("oom", "over_budget")
_UNTRUSTED = ("numerics", "interrupted")
# A batch of one fails for reasons of its own: BatchNorm, squeeze(), a variance of nothing.
_FLOOR_STATUSES = ("error", "size_limit", "numerics")


class VariantHistory:
    """One variant's trials."""

    def __init__(
        self, trials: list[Trial], question: Question, floor: int, plain: VariantHistory | None
    ) -> None:
        """`plain` is the history of the same dtype, for a variant with options."""
        # The smallest size worth running, and the smallest that had to be stopped to save time.
        self.floor = floor
        cut = (t for t in trials if t.status == "interrupted" and t.hurried and not t.resumed)
        self.too_slow = min((t.batch_size for t in cut if t.purpose == "search"), default=math.inf)
        self.trials = [t for t in trials if t.batch_size >= floor and t.status != "interrupted"]
        passed = [trial for trial in self.trials if trial.status in PASSED]
        self.failures = [t for t in self.trials if t.status not in PASSED and _stands(t, passed)]
        self.timed = [trial for trial in self.trials if trial.timings]
        self._question = question
        memory = self._readings(needed_memory)
        if plain and memory and (known := plain._gauges[0].readings) and min(known) < min(memory):
            # Options change little of the fixed part, so one reading tells what a sample costs.
            memory[min(known)] = min(known[min(known)], *memory.values())
        self._gauges: list[Gauge] = [Gauge(memory, question.memory_target, question.memory_budget)]
        for limit in latency_limits(question.limits):
            self._gauges.append(Gauge(self._readings(limit.read), limit.ms, math.inf))
        # A failure below a size that works rules out only its own size. A long run sees more, so
        # only another long run outweighs it, or the baseline, which may then need confirming.
        sizes = {trial.batch_size for trial in passed}
        sturdy = {
            t.batch_size for t in passed if t.purpose in LONG or Point.of(t) == question.baseline
        }
        self.ceilings = [
            trial
            for trial in self.failures
            if trial.batch_size >= max(sturdy if trial.purpose in LONG else sizes, default=0)
        ]
        self.ceiling = min(map(self._ruled_out_from, self.ceilings), default=math.inf)
        self.is_wrong = any(
            t.status == "numerics" and t.purpose == "confirm" for t in self.failures
        )
        # An option that fails a long run for another reason than size is not worth the risk.
        self.is_wrong |= any(
            t.options and t.purpose in LONG and t.status not in NO_ROOM for t in self.failures
        )
        self.working = sorted(
            size
            for size in sizes - {trial.batch_size for trial in self.failures}
            if size < self.ceiling
            and not self.is_wrong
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
        size = min(size, max(start, math.sqrt(start * self.too_slow)))
        if not self.ceilings:
            return size
        lowest = min(self.ceilings, key=lambda trial: trial.batch_size)
        if lowest.status == "timeout":
            return start  # looking for the edge of a hang costs a time-out per step
        if lowest.status == "over_budget" and lowest.timings:
            return min(size, self.ceiling - 1)
        middle = max(math.sqrt(start * self.ceiling) + 0.5, self._question.sizes.above(start))
        return min(size, middle, self.ceiling - 1)

    def _ruled_out_from(self, failed: Trial) -> int:
        """Estimates cannot find the edge of what only a real call of `generate` runs into."""
        was_real_call = failed.purpose == "confirm" and any(t.spent_seconds for t in failed.timings)
        is_unseen = was_real_call and failed.status == "oom"
        return math.ceil(failed.batch_size * self._question.policy.full_call_retreat**is_unseen)

    def runs_out_by(self, size: float) -> bool:
        """Whether memory, by failures or by prediction, ends the variant before this size."""
        question = self._question
        failed = (t for t in self.ceilings if lacks_memory(t, question))
        predicted = self._gauges[0].reach(self.working[-1], question.policy) + 1
        return min([predicted, *(trial.batch_size for trial in failed)]) <= size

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


def _stands(failure: Trial, passed: list[Trial]) -> bool:
    """False for a doubtful failure that did not come again."""
    later = (t for t in passed if t.number > failure.number and t.purpose == failure.purpose)
    return failure.status not in DOUBTFUL or all(t.batch_size != failure.batch_size for t in later)


def _is_unverified(trial: Trial, trials: Sequence[Trial]) -> bool:
    """True for an earlier job's doubtful failure that it did not see twice."""
    if not trial.resumed or trial.status not in DOUBTFUL or trial.status == "numerics":
        return False
    alike = (t for t in trials if t.status == trial.status and Point.of(t) == Point.of(trial))
    return trial.purpose == "recheck" or (trial.batch_size > 1 and len(list(alike)) == 1)


def needed_memory(trial: Trial) -> int | None:
    """What the real run will need at the trial's point."""
    return trial.peak_memory_bytes and trial.peak_memory_bytes + (trial.reserved_memory_bytes or 0)


def lacks_memory(trial: Trial, question: Question) -> bool:
    """`over_budget` is also the status of a trial that is only too slow."""
    is_late = trial.latency_ms and (needed_memory(trial) or 0) <= question.memory_target
    return trial.status in NO_ROOM and not is_late


class History:
    """All of a search's trials."""

    def __init__(self, trials: Sequence[Trial], question: Question) -> None:
        self.trials = trials
        self.current = [trial for trial in trials if not trial.resumed]
        self.timed = [t for t in trials if t.timings and t.status not in _UNTRUSTED]
        self.question = question
        self.noise = step_noise(trials, question.policy)
        self._visits: dict[Point, list[Trial]] = {}
        own: dict[Variant, list[Trial]] = {variant: [] for variant in question.measured_variants}
        for trial in (trial for trial in trials if not _is_unverified(trial, trials)):
            self._visits.setdefault(point := Point.of(trial), []).append(trial)
            own.setdefault(point.variant, []).append(trial)
        self.variants: dict[Variant, VariantHistory] = {}
        for variant in own:
            plain = self.variants.get(variant.plain)
            self.variants[variant] = VariantHistory(
                own[variant], question, self._floor(variant), plain
            )

    @cached_property
    def is_broken(self) -> bool:
        """Whether the untouched model fails by itself, so that no other dtype is worth trying."""
        return any(
            own.ceiling <= own.floor and own.failures[-1].status in ("error", "crashed", "timeout")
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
        """The variants that are still searched. One that an option has beaten is not, for as
        long as that option holds."""
        beaten = {
            contest.rival.variant
            for contest in self.contests
            if contest.is_won and contest.point.batch_size in self.variants[contest.variant].working
        }
        searched = (v for v in self.searched if v.plain not in self.slow_variants)
        return {
            v: self.variants[v] for v in searched if self.variants[v].working and v not in beaten
        }

    @cached_property
    def contests(self) -> list[Contest]:
        """The tries of options, without those that were built on one that proved wrong."""
        found = contests_in([t for t in self.trials if t.status != "interrupted"], self.question)
        void = {v for v, own in self.variants.items() if own.is_wrong}
        standing = []
        for contest in found:
            if contest.rival.variant in void:
                void.add(contest.variant)
            else:
                standing.append(contest)
        return standing

    @cached_property
    def searched(self) -> list[Variant]:
        """The dtypes, and the variants that their options have earned a place."""
        earned = (contest.variant for contest in self.contests if contest.is_admitted)
        return list(dict.fromkeys([*self.question.variants, *earned]))

    @cached_property
    def candidates(self) -> list[Point]:
        """The points that could be recommended."""
        points = (variant.at(size) for variant, own in self.live.items() for size in own.working)
        return [point for point in points if self.question.allows(point)]

    @property
    def has_confirmed(self) -> bool:
        confirming = (trial for trial in self.current if trial.purpose == "confirm")
        return any(t.status == "ok" and self.can_answer(Point.of(t)) for t in confirming)

    def can_answer(self, point: Point) -> bool:
        """Whether it was measured, and meets every limit."""
        is_working = point.batch_size in self.variants[point.variant].working
        return is_working and self.question.allows(point)

    def visits(self, point: Point) -> list[Trial]:
        return [trial for trial in self._visits.get(point, []) if trial.status != "interrupted"]

    def was_cut(self, point: Point) -> bool:
        """Whether a trial there had to be stopped to save time."""
        cut = (trial for trial in self._visits.get(point, []) if trial.status == "interrupted")
        return any(trial.hurried and not trial.resumed for trial in cut)

    def turns(self, point: Point) -> list[Trial]:
        """This job's long runs there. A baseline over a limit still ran, so those count too."""
        timed = (t for t in self.visits(point) if t.timings and t.status not in _UNTRUSTED)
        return [trial for trial in timed if trial.purpose in LONG and not trial.resumed]

    def evidence(self, point: Point) -> list[Trial]:
        """The trials that the point's reported rate comes from."""
        timed = [t for t in self.visits(point) if t.timings and t.status not in _UNTRUSTED]
        return self.turns(point) or timed

    def _floor(self, variant: Variant) -> int:
        # A variant that has not tried a batch of one goes by those that have.
        ones = (point for point in self._visits if point.batch_size == 1 and not point.options)
        at_one = [trial for point in ones for trial in self.visits(point)]
        verdicts = self.visits(variant.plain.at(1))[:1] or at_one
        is_floor = any(trial.status in _FLOOR_STATUSES for trial in verdicts)
        is_floor &= all(trial.status not in PASSED for trial in verdicts)
        return self.question.sizes.above(int(is_floor)) or self.question.sizes.above(0)

    def _log_rates(self, variant: Variant) -> dict[int, float]:
        timed, policy = self.variants[variant].timed, self.question.policy
        return {t.batch_size: steady_log_rate(t.timings, self.noise, policy)[0] for t in timed}
