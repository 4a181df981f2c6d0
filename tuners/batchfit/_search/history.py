"""What the trials so far establish: which variants are still searched, and which points work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from batchfit._records.trial import NO_ROOM, Trial
from batchfit._search.bench import Point, Variant
from batchfit._search.generation_rates import at_real_lengths
from batchfit._search.in_place import without_misleading
from batchfit._search.option_history import OptionHistory
from batchfit._search.option_tests import (
    OptionTest,
    admitted_variants,
    beaten_variants,
    option_tests_in,
    standing_tests,
)
from batchfit._search.question import Question
from batchfit._search.statistics import steady_log_rate, step_noise
from batchfit._search.variant_history import (
    DOUBTFUL,
    LONG,
    PASSED,
    UNTIMED,
    VariantHistory,
    lacks_memory,
    needed_memory,
)
from batchfit._search.whole_runs import WholeRuns, spoils_variant

__all__ = [
    "DOUBTFUL",
    "LONG",
    "NO_ROOM",
    "PASSED",
    "History",
    "lacks_memory",
    "needed_memory",
]

_UNTRUSTED = ("numerics", "interrupted")
# A batch of one fails for reasons of its own: BatchNorm, squeeze(), a variance of nothing.
_FLOOR_STATUSES = ("error", "size_limit", "numerics")


def _is_unverified(trial: Trial, trials: Sequence[Trial]) -> bool:
    """True for an earlier job's doubtful failure that it did not see twice."""
    if not trial.resumed or trial.status not in DOUBTFUL or trial.status == "numerics":
        return False
    alike = (t for t in trials if t.status == trial.status and Point.of(t) == Point.of(trial))
    return trial.purpose == "recheck" or (trial.batch_size > 1 and len(list(alike)) == 1)


class History:
    """All of a search's trials."""

    def __init__(self, trials: Sequence[Trial], question: Question) -> None:
        self.trials = trials = at_real_lengths(without_misleading(trials), question.policy)
        self.whole_runs = WholeRuns(trials, question)
        self.current = [t for t in trials if not t.resumed and t.purpose not in UNTIMED]
        self.timed = [t for t in trials if t.timings and t.status not in _UNTRUSTED]
        self.question = question
        self.noise = step_noise(trials, question.policy)
        self._visits: dict[Point, list[Trial]] = {}
        own: dict[Variant, list[Trial]] = {variant: [] for variant in question.measured_variants}
        for trial in (trial for trial in trials if not _is_unverified(trial, trials)):
            point = Point.of(trial)
            if trial.purpose not in UNTIMED:
                self._visits.setdefault(point, []).append(trial)
            if (
                trial.purpose not in UNTIMED
                or trial.status in NO_ROOM
                or spoils_variant(trial, question)
            ):
                own.setdefault(point.variant, []).append(trial)
        self.variants: dict[Variant, VariantHistory] = {}
        for variant in own:
            later = self.whole_runs.later_memory(variant)
            known = own[variant], question, self._floor(variant, own), later
            self.variants[variant] = (
                OptionHistory(*known, variant, self.variants.get(variant.plain))
                if variant.options
                else VariantHistory(*known)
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
        beaten = beaten_variants(self.option_tests, self.variants)
        searched = (v for v in self.searched if v.plain not in self.slow_variants)
        return {
            v: self.variants[v] for v in searched if self.variants[v].working and v not in beaten
        }

    @cached_property
    def option_tests(self) -> list[OptionTest]:
        """The tries of options, without those that were built on one that proved wrong."""
        finished = [t for t in self.trials if t.status != "interrupted"]
        return standing_tests(option_tests_in(finished, self.question), self.variants)

    @cached_property
    def searched(self) -> list[Variant]:
        """The dtypes, and the variants that their options have earned a place."""
        return list(dict.fromkeys([*self.question.variants, *admitted_variants(self.option_tests)]))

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

    def long_runs(self, point: Point) -> list[Trial]:
        """This job's long runs there. A baseline over a limit still ran, so those count too."""
        timed = (t for t in self.visits(point) if t.timings and t.status not in _UNTRUSTED)
        return [trial for trial in timed if trial.purpose in LONG and not trial.resumed]

    def evidence(self, point: Point) -> list[Trial]:
        """The trials that the point's reported rate comes from."""
        timed = [t for t in self.visits(point) if t.timings and t.status not in _UNTRUSTED]
        return self.long_runs(point) or timed

    def _floor(self, variant: Variant, others: Iterable[Variant]) -> int:
        # A variant that has not tried a batch of one goes by those that have.
        ones = {other.plain.at(1) for other in others}
        # One that works at no size says nothing about that size.
        working = {Point.of(t).variant.plain for t in self.trials if t.status in PASSED}
        telling = [point for point in ones if point.variant in working or not working]
        at_one = [trial for point in telling for trial in self.visits(point)]
        verdicts = self.visits(variant.plain.at(1))[:1] or at_one
        is_floor = any(trial.status in _FLOOR_STATUSES for trial in verdicts)
        is_floor &= all(trial.status not in PASSED for trial in verdicts)
        return self.question.sizes.above(int(is_floor)) or self.question.sizes.above(0)

    def _log_rates(self, variant: Variant) -> dict[int, float]:
        timed, policy = self.variants[variant].timed, self.question.policy
        return {t.batch_size: steady_log_rate(t.timings, self.noise, policy)[0] for t in timed}
