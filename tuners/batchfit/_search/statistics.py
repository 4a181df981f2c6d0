"""From raw timings to rates and noise. Spreads are of logarithms, so relative."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence

from batchfit._records.trial import Latency, Timing, Trial
from batchfit._search.policy import POLICY, SearchPolicy

# A normal distribution's standard deviation, over its median absolute value.
_SIGMA_PER_MEDIAN = 1.48


def rate(timings: Sequence[Timing]) -> float:
    return sum(t.samples for t in timings) / sum(t.seconds for t in timings)


def joules_per_sample(timings: Iterable[Timing]) -> float | None:
    metered = [timing for timing in timings if timing.joules is not None]
    joules = sum(timing.joules or 0 for timing in metered)
    return joules / sum(timing.samples for timing in metered) if joules else None


def _variance_share(timing: Timing, policy: SearchPolicy) -> float:
    """A block's variance as a share of one step's."""
    return policy.lasting_noise_share + (1 - policy.lasting_noise_share) / timing.steps


def step_noise(trials: Iterable[Trial], policy: SearchPolicy) -> float:
    """The standard deviation of one step's time, from neighbouring blocks, outliers left out."""
    gaps = [
        abs(math.log(rate([a]) / rate([b])))
        / math.sqrt(_variance_share(a, policy) + _variance_share(b, policy))
        for trial in trials
        for a, b in itertools.pairwise(trial.timings)
    ]
    prior, weight = policy.prior_noise, policy.prior_noise_weight
    scale = statistics.median([*(_SIGMA_PER_MEDIAN * gap for gap in gaps), prior, prior])
    kept = [gap for gap in gaps if gap <= policy.outlier_sigmas * max(scale, prior)]
    return math.sqrt((weight * prior**2 + sum(gap**2 for gap in kept)) / (weight + len(kept)))


def uninterrupted(timings: Sequence[Timing], noise: float, policy: SearchPolicy) -> list[Timing]:
    """Without the blocks that something interrupted, which only ever slows them."""
    logs = [math.log(rate([timing])) for timing in timings]
    cutoff = statistics.median_high(logs) - policy.outlier_sigmas * noise
    return [timing for timing, log in zip(timings, logs, strict=True) if log >= cutoff]


def steady_log_rate(
    timings: Sequence[Timing], noise: float, policy: SearchPolicy
) -> tuple[float, float]:
    """The log rate without interrupted blocks, and its variance."""
    kept = uninterrupted(timings, noise, policy)
    weights = [1 / _variance_share(timing, policy) for timing in kept]
    return statistics.fmean([math.log(rate([t])) for t in kept], weights), noise**2 / sum(weights)


def counted(timings: Sequence[Timing], noise: float, policy: SearchPolicy) -> Sequence[Timing]:
    """The blocks of a long run that its rate comes from. Pauses are part of a real run, but among
    a few steps one would weigh far more than it does there."""
    is_brief = sum(timing.steps for timing in timings) < policy.confirm_steps
    return uninterrupted(timings, noise, policy) if is_brief else timings


def step_after(first_seconds: float | None, trials: Iterable[Trial]) -> float | None:
    """The steady step that goes with such a first step, by a robust line through these trials.
    None if they show no rising line."""
    pairs = sorted(
        (trial.first_step_seconds, min(block._spent / block.steps for block in trial.timings))
        for trial in trials
        if trial.first_step_seconds
    )
    slopes = [(d - b) / (c - a) for (a, b), (c, d) in itertools.combinations(pairs, 2) if c > a]
    if not (first_seconds and slopes) or (slope := statistics.median(slopes)) <= 0:
        return None
    return statistics.median(step + slope * (first_seconds - first) for first, step in pairs)


def latency(seconds: Sequence[float]) -> Latency:
    ordered = sorted(seconds)
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return Latency(p50=1000 * statistics.median(ordered), p95=1000 * p95, calls=len(ordered))


def has_one_rise(held: Sequence[tuple[int, int]], policy: SearchPolicy) -> bool:
    """Whether there are just two readings for `growth_per_step`, and memory rose between them."""
    return len(held) == 2 and held[1][1] - held[0][1] > policy.leak_bytes_per_step * held[1][0]


def growth_per_step(held: Sequence[tuple[int, int]], policy: SearchPolicy = POLICY) -> int | None:
    """Bytes per step, if memory rose in nearly all blocks of `(steps, held bytes afterwards)`."""
    rises = [(b - a) / steps for (_, a), (steps, b) in itertools.pairwise(held)]
    if len(rises) < 2:
        return None
    risen = sum(rise > policy.leak_bytes_per_step for rise in rises)
    is_steady = risen >= policy.leak_block_share * len(rises)
    return round(statistics.median(rises)) if is_steady else 0
