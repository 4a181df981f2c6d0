"""The rates of trials on real prompts, whose answers may end before the limit.

A trial times calls to the limit. Its rates count only the share of that which a batch of its size
takes, by all the answers known so far, so they follow as later trials add answers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from batchfit._records.trial import Timing, Trial
from batchfit._search import statistics
from batchfit._search.bench import Point
from batchfit._search.generation_lengths import Lengths, Shares, lengths_in
from batchfit._search.policy import SearchPolicy
from batchfit._search.variant_history import LONG


def lengths_of(trials: Iterable[Trial]) -> Lengths | None:
    return lengths_in(trial.answers for trial in trials if trial.answers)


def call_at_limit(trials: Iterable[Trial]) -> Shares | None:
    """The parts of these trials' mean call; None unless their answers may end early."""
    timings = [timing for trial in trials for timing in trial.timings]
    parts = [timing.seconds_at_limit for timing in timings if timing.seconds_at_limit]
    return np.sum(parts, axis=0) / sum(timing.steps for timing in timings) if parts else None


def at_real_lengths(trials: Sequence[Trial], policy: SearchPolicy) -> Sequence[Trial]:
    """It reads only what was measured, so may be applied again. Other jobs' trials stay."""
    if not (lengths := lengths_of(trials)):
        return trials
    checked = [trial for trial in trials if trial.answers and trial.answers.estimated_seconds]
    weighted = []
    for trial in trials:
        alike = [other for other in checked if Point.of(other) == Point.of(trial)]
        own = [other for other in alike if other.number == trial.number]
        shares = lengths.shares(trial.batch_size) * _correction(own or alike or checked)
        timings = tuple(_weighted(t, shares, lengths.mean_tokens) for t in trial.timings)
        weighted.append(trial.model_copy(update={"timings": timings}))
    noise = statistics.step_noise(weighted, policy)
    return [_with_rate(trial, noise, policy) if trial.timings else trial for trial in weighted]


def sample_doubt(
    trials: Sequence[Trial], ours: Sequence[Trial], theirs: Sequence[Trial] = ()
) -> float:
    """Half of the 95% interval that the sample of answers leaves to the log rate of `ours`, or to
    its ratio to that of `theirs`. Each side is the runs of one point."""
    sides = [
        (sign, side[0].batch_size, parts)
        for sign, side in ((1, ours), (-1, theirs))
        if (parts := call_at_limit(side)) is not None
    ]
    if not sides:
        return 0.0
    if not (lengths := lengths_of(trials)):
        return math.inf
    shifts = np.zeros(1)
    for sign, size, parts in sides:
        others = np.array([lengths.worst_shares(size), *lengths.likely_shares(size)])
        shifts = shifts + sign * np.log(others @ parts / (lengths.shares(size) @ parts))
    worst, likely = shifts[0], shifts[1:]
    return math.hypot(worst, 2 * math.sqrt(likely @ likely / max(1, len(likely))))


def _correction(checked: Iterable[Trial]) -> float:
    """What real calls took, over the estimate for as many tokens."""
    calls = [trial.answers for trial in checked if trial.answers]
    estimated = sum(answers.estimated_seconds or 0 for answers in calls)
    return sum(answers.seconds for answers in calls) / estimated if estimated else 1.0


def _weighted(timing: Timing, shares: Shares, tokens: float) -> Timing:
    if not timing.seconds_at_limit:
        return timing
    seconds = float(shares @ timing.seconds_at_limit)
    return timing._replace(
        seconds=seconds,
        spent_seconds=timing._spent,
        tokens=round(tokens * timing.samples),
        joules=timing.joules and timing.joules * seconds / timing.seconds,
    )


def _with_rate(trial: Trial, noise: float, policy: SearchPolicy) -> Trial:
    if trial.purpose in LONG:
        rate = statistics.rate(statistics.counted(trial.timings, noise, policy))
    else:
        rate = math.exp(statistics.steady_log_rate(trial.timings, noise, policy)[0])
    return trial.model_copy(update={"samples_per_second": rate})
