"""From raw timings to rates, noise and intervals. Spreads are of logarithms, so relative."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from batchfit._records.trial import Latency, Timing, Trial
from batchfit._search.bench import Point
from batchfit._search.policy import POLICY, SearchPolicy

# A normal distribution's standard deviation, over its median absolute value.
_SIGMA_PER_MEDIAN = 1.48
# One or two repeats alone would give a Student's t so large that the interval said nothing.
_WARY_FREEDOM = 3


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


def steady_log_rate(
    timings: Sequence[Timing], noise: float, policy: SearchPolicy
) -> tuple[float, float]:
    """The log rate without interrupted blocks, and its variance. Interruptions only slow."""
    blocks = [(math.log(rate([t])), 1 / _variance_share(t, policy)) for t in timings]
    cutoff = statistics.median_high(y for y, _ in blocks) - policy.outlier_sigmas * noise
    kept = [(y, w) for y, w in blocks if y >= cutoff]
    weight = sum(w for _, w in kept)
    return sum(y * w for y, w in kept) / weight, noise**2 / weight


def half_width(trial: Trial, trials: Sequence[Trial]) -> float | None:
    """Half of the 95% interval of `trial`'s log rate, as an estimate of a long run's.

    Drift does not average out within a run, so the spread is not divided by the number of steps.
    It is pooled from the parts of this run and from every point that was visited more than once.
    """
    from scipy.special import stdtrit

    visits: dict[Point, list[float]] = defaultdict(list)
    for other in trials:
        if other.timings:
            visits[Point.of(other)].append(math.log(rate(other.timings)))
    count, length = min(3, len(trial.timings)), len(trial.timings)
    parts = [trial.timings[n * length // count : (n + 1) * length // count] for n in range(count)]
    between, freedom = _pooled_variance(visits.values())
    overall, all_freedom = _pooled_variance([*visits.values(), [math.log(rate(p)) for p in parts]])
    if not all_freedom:
        return None
    # Slow drift hides within one run and shows only between visits; take the warier figure.
    widths = [(overall, all_freedom), (between, max(freedom, min(all_freedom, _WARY_FREEDOM)))]
    return max(float(stdtrit(count, 0.975)) * math.sqrt(variance) for variance, count in widths)


def _pooled_variance(groups: Iterable[list[float]]) -> tuple[float, int]:
    """The variance within groups, and its degrees of freedom."""
    repeated = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in repeated)
    total = sum(statistics.variance(group) * (len(group) - 1) for group in repeated)
    return total / max(1, freedom), freedom


def latency(seconds: Sequence[float]) -> Latency:
    ordered = sorted(seconds)
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return Latency(p50=1000 * statistics.median(ordered), p95=1000 * p95, calls=len(ordered))


def growth_per_step(held: Sequence[tuple[int, int]], policy: SearchPolicy = POLICY) -> int | None:
    """Bytes per step, if memory rose in nearly all blocks of `(steps, held bytes afterwards)`."""
    rises = [(b - a) / steps for (_, a), (steps, b) in itertools.pairwise(held)]
    if len(rises) < 3:
        return None
    risen = sum(rise > policy.leak_bytes_per_step for rise in rises)
    is_steady = risen >= policy.leak_block_share * len(rises)
    return round(statistics.median(rises)) if is_steady else 0
