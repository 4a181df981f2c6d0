"""An option's runs against the same setting without it, and whether it won beyond the noise."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchfit._records.trial import Trial, Tried
from batchfit._search.bench import Point, Variant
from batchfit._search.covariance import log_host_speed, slope_within
from batchfit._search.policy import POLICY
from batchfit._search.question import Question
from batchfit._search.statistics import joules_per_sample, steady_log_rate, step_noise
from batchfit._search.variant_history import VariantHistory
from batchfit_probe.options import OPTIONS


@dataclass(frozen=True)
class OptionTest:
    """It is judged only by the trials up to its end, so that later ones do not change it."""

    tried: Tried
    # The runs with the option, and those of its rival that passed.
    ours: Sequence[Trial]
    theirs: Sequence[Trial]
    # The log of its gain with half of the interval; None until both sides were timed.
    gain: float | None
    doubt: float
    # The least gain that is worth an option.
    margin: float

    @property
    def point(self) -> Point:
        return Point.of(self.ours[-1])

    @property
    def variant(self) -> Variant:
        return self.point.variant

    @property
    def rival(self) -> Point:
        options = tuple(sorted(self.tried.options.items()))
        return Point(self.tried.batch_size, self.variant.dtype, options)

    @property
    def has_failed(self) -> bool:
        return self.ours[-1].status != "ok"

    @property
    def is_for_memory(self) -> bool:
        return OPTIONS[self.tried.name].saves_memory

    @property
    def is_won(self) -> bool:
        is_faster = self.gain is not None and self.gain > max(self.margin, self.doubt)
        return is_faster and not self.is_for_memory

    @property
    def is_admitted(self) -> bool:
        """Whether its batch size is searched. One that saves memory can win only there."""
        return self.is_won or (self.is_for_memory and not self.has_failed)

    @property
    def is_unclear(self) -> bool:
        """Whether more runs might show a gain that matters, or undo a narrow win."""
        if self.gain is None or (self.is_admitted and self.is_for_memory):
            return False
        if self.is_won:
            return self.gain < POLICY.option_clear_win * self.doubt
        return self.gain + self.doubt / 2 > self.margin


def option_tests_in(trials: Sequence[Trial], question: Question) -> list[OptionTest]:
    option_runs = [trial for trial in trials if trial.purpose == "option"]
    tries = (trial for trial in option_runs if trial.tried)
    groups = [
        list(group)
        for _, group in itertools.groupby(tries, lambda t: (t.tried, Point.of(t).variant))
    ]
    ends = [group[0].number for group in groups[1:]]
    return [
        _judged(
            ours,
            [run for run in option_runs if run.number < end],
            trials,
            question,
        )
        for ours, end in zip(groups, [*ends, math.inf], strict=False)
    ]


def standing_tests(
    tests: Sequence[OptionTest], variants: Mapping[Variant, VariantHistory]
) -> list[OptionTest]:
    """Without those that were built on a variant that proved wrong."""
    void = {variant for variant, own in variants.items() if own.is_wrong}
    standing = []
    for test in tests:
        if test.rival.variant in void:
            void.add(test.variant)
        else:
            standing.append(test)
    return standing


def admitted_variants(tests: Sequence[OptionTest]) -> list[Variant]:
    return [test.variant for test in tests if test.is_admitted]


def beaten_variants(
    tests: Sequence[OptionTest], variants: Mapping[Variant, VariantHistory]
) -> set[Variant]:
    """Those that lost to an option which still works at the size of its test."""
    won = (test for test in tests if test.is_won)
    return {t.rival.variant for t in won if t.point.batch_size in variants[t.variant].working}


def _judged(
    ours: list[Trial], option_runs: list[Trial], trials: Sequence[Trial], question: Question
) -> OptionTest:
    tried, policy, margin = ours[0].tried, question.policy, math.log1p(question.tolerance)
    assert tried is not None
    if OPTIONS[tried.name].feeds and "workers" in tried.options:
        margin = max(margin, policy.more_feeding_gain)
    unjudged = OptionTest(tried, ours, (), None, math.inf, margin)
    passed = [run for run in option_runs if run.status == "ok" and run.timings]
    recent = (run for run in passed if run.number >= ours[0].number - policy.option_recent_trials)
    theirs = [run for run in recent if Point.of(run) == unjudged.rival]
    if unjudged.has_failed or not theirs or ours[-1] not in passed:
        return unjudged
    noise = step_noise((t for t in trials if t.number <= option_runs[-1].number), policy)
    readings: dict[int, tuple[float, float]] = {}
    hosts = _host_speeds(passed, tried, question)
    repeats: dict[Point, list[tuple[float, float]]] = defaultdict(list)
    for run in passed:
        value, variance = steady_log_rate(run.timings, noise, policy)
        if question.objective == "energy" and (joules := joules_per_sample(run.timings)):
            value = -math.log(joules)
        readings[run.number] = value, variance
        repeats[Point.of(run)].append((hosts.get(run.number, 0), value))
    sides = (
        [run for run in ours if run in passed and Point.of(run) == unjudged.point],
        theirs,
    )
    # One run's variance: from the points that had several, and until then from the steps' noise.
    drift, weight = policy.option_drift
    guess = (drift * noise) ** 2 + statistics.fmean(
        readings[t.number][1] for t in [*sides[0], *theirs]
    )
    slope = slope_within(repeats.values(), guess)
    levelled = [[value - slope.value * host for host, value in own] for own in repeats.values()]
    squares = sum(len(values) * statistics.pvariance(values) for values in levelled)
    freedom = weight + len(passed) - len(repeats)
    # Widened as Student's t is, while few repeats stand behind it.
    variance = (weight * guess + squares) / freedom * (1 + 1 / freedom) ** 2
    with_it, without = (statistics.fmean(readings[t.number][0] for t in side) for side in sides)
    our_host, their_host = (statistics.fmean(hosts.get(t.number, 0) for t in s) for s in sides)
    variance *= sum(1 / len(side) for side in sides)
    variance += slope.variance * (our_host - their_host) ** 2
    gain = float(with_it - without - slope.value * (our_host - their_host))
    return OptionTest(tried, ours, theirs, gain, policy.sigmas * math.sqrt(variance), margin)


def _host_speeds(
    option_runs: Sequence[Trial], tried: Tried, question: Question
) -> dict[int, float]:
    """By the runs' numbers, or none. Idle threads spin, so their count moves the reading too."""
    found = {t.number: speed for t in option_runs if (speed := log_host_speed(t)) is not None}
    is_fair = tried.name != "threads" and question.objective != "energy"
    return found if is_fair and len(found) == len(option_runs) else {}
