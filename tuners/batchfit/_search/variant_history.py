"""What one variant's trials establish: which sizes work, and where it ends."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

from batchfit._records.trial import NO_ROOM, Trial
from batchfit._search.bench import Point, Variant
from batchfit._search.latencies import latency_limits
from batchfit._search.policy import SearchPolicy
from batchfit._search.question import Question
from batchfit._search.reach import Gauge
from batchfit._search.shortcut import ruled_out_from
from batchfit._search.whole_runs import LaterMemory, spoils_variant

PASSED = ("ok", "pruned")
# Failures that may have nothing to do with the batch's size.
DOUBTFUL = ("error", "crashed", "timeout", "size_limit", "numerics")
# The purposes of long runs, each in a new probe.
LONG = ("confirm", "baseline", "comparison", "repeat")
# The purposes whose trials are compared one against one, so each gets a process of its own.
ISOLATED = (*LONG, "option")
# The purposes of trials that time no steps. Most of their failures rule no point out.
UNTIMED = ("whole_run", "training_test")


class VariantHistory:
    """The trials of one dtype, without options."""

    # Whether the search also goes below the first size that worked.
    looks_below = True

    def __init__(
        self, trials: list[Trial], question: Question, floor: int, later: LaterMemory
    ) -> None:
        # How often a point may be measured, how many times the usual gain a trial must promise,
        # and to what multiple of the leader's size the variant might follow it.
        self.max_visits, self.price_factor, self.horizon_factor = self._limits(question.policy)
        # The smallest size worth running, and the smallest that had to be stopped to save time.
        self.floor = floor
        cut = (t for t in trials if t.status == "interrupted" and t.hurried and not t.resumed)
        self.too_slow = min((t.batch_size for t in cut if t.purpose == "search"), default=math.inf)
        self.trials = [t for t in trials if t.batch_size >= floor and t.status != "interrupted"]
        passed = [trial for trial in self.trials if trial.status in PASSED]
        self.failures = [t for t in self.trials if t.status not in PASSED and _stands(t, passed)]
        self.timed = [trial for trial in self.trials if trial.timings]
        self._question = question
        self._largest_size = later.largest_size
        memory = {size: later.needed(size, peak) for size, peak in self._memory_readings().items()}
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
            if trial.purpose in UNTIMED
            or trial.batch_size >= max(sturdy if trial.purpose in LONG else sizes, default=0)
        ]
        self.ceiling = min([later.largest_size + 1, *map(self._ruled_out_from, self.ceilings)])
        self.is_wrong = any(
            self._rules_out_all(t) or spoils_variant(t, question) for t in self.failures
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
        has_larger = any(t.status in PASSED and t.batch_size > start for t in self.trials)
        if len(self.working) == 1 and not has_larger:
            # A second reading is the only way to learn what a sample costs.
            size = max(size, self._question.sizes.above(start))
        size = min(size, max(start, math.sqrt(start * self.too_slow)), self._largest_size)
        if not self.ceilings:
            return size
        lowest = min(self.ceilings, key=lambda trial: trial.batch_size)
        if lowest.status == "timeout" and self.ceiling < start * self._question.policy.min_gap:
            return start  # the very edge of a hang is not worth another time-out
        if lowest.status == "over_budget" and (lowest.timings or lowest.whole_run):
            return min(size, self.ceiling - 1)
        middle = max(math.sqrt(start * self.ceiling) + 0.5, self._question.sizes.above(start))
        return min(size, middle, self.ceiling - 1)

    def hang_seconds(self, size: int) -> float:
        """What a trial of this size is expected to lose, where a larger one has hung."""
        hung = [t for t in self.ceilings if t.status == "timeout" and t.batch_size == self.ceiling]
        if not hung or not self.working or size <= (start := self.working[-1]):
            return 0.0
        chance = min(1.0, math.log(size / start) / math.log(self.ceiling / start))
        return chance * hung[-1].elapsed_seconds

    def is_doubtful(self, failed: Trial) -> bool:
        """Whether the failure may have another cause than the point, so is worth a second look."""
        return failed.status in DOUBTFUL and failed.batch_size >= self.floor

    def uses_attempt(self, confirmation: Trial) -> bool:
        """Whether it counts towards the job's limit of confirmations."""
        return True

    def size_to_retry(self, lowest: float) -> int | None:
        """After every size down to `lowest` has failed; None to give up."""
        is_size = all(trial.status in NO_ROOM for trial in self.failures)
        lower = self._question.sizes.at_most(lowest / self._question.policy.max_shrink)
        return max(self.floor, lower * is_size)

    def failures_to_report(self, answer: Variant) -> list[Trial]:
        return self.failures

    def _ruled_out_from(self, failed: Trial) -> float:
        """What ran out of memory left no reading, so the headroom is kept in sizes."""
        question, size = self._question, ruled_out_from(failed, self._question.policy)
        if failed.status != "oom":
            return size
        own = question.baseline.batch_size if question.knows_baseline else 1
        below = math.floor(size * (1 - question.limits.headroom)) + 1
        return min(size, max(below, own + 1 if own < size else self.floor + 1))

    def _limits(self, policy: SearchPolicy) -> tuple[int, float, int]:
        return policy.max_visits, 1, policy.horizon_factor

    def _rules_out_all(self, failed: Trial) -> bool:
        # A script's patch may first be run in its confirmation.
        is_changed = Point.of(failed).variant != self._question.baseline.variant
        is_idle = failed.status == "unsupported" and is_changed
        return (failed.status == "numerics" or is_idle) and failed.purpose == "confirm"

    def _memory_readings(self) -> dict[int, float]:
        return self._readings(needed_memory)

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
            if trial.purpose not in UNTIMED and (value := read(trial)) is not None:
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


def needed_memory(trial: Trial) -> int | None:
    """What the real run will need at the trial's point."""
    return trial.peak_memory_bytes and trial.peak_memory_bytes + (trial.reserved_memory_bytes or 0)


def lacks_memory(trial: Trial, question: Question) -> bool:
    """`over_budget` is also the status of a trial that is only too slow."""
    is_late = trial.latency_ms and (needed_memory(trial) or 0) <= question.memory_target
    return trial.status in NO_ROOM and not is_late
