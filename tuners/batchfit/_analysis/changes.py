"""How an answer's figures changed between two jobs, and whether that is more than noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from batchfit._records.changes import Change, Finding
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.covariance import Runs, log_host_speed, slope_within, unexplained_squares
from batchfit._search.history import LONG, PASSED
from batchfit._search.intervals import half_width_of_mean, student
from batchfit._search.statistics import rate

# With fewer runs, Student's t is too large to say anything.
_LEAST_RUNS = 3
# A process's memory differs by this much from run to run, however steady it is within one job.
_MEMORY_HALF_WIDTH = 0.005
# Two single runs on a shared machine differ by up to this share.
_UNKNOWN_NOISE = 0.3


class Thresholds(NamedTuple):
    """Shares by which a figure may worsen; None for any."""

    slowdown: float | None
    memory_growth: float | None


class _Reading(NamedTuple):
    """A figure, and half the 95% interval of its logarithm."""

    value: float
    half_width: float | None = None
    # Empty unless enough of them timed the processor.
    runs: Runs = ()


class _Ratio(NamedTuple):
    """Of the later job's figure to the earlier one's."""

    value: float
    half_width: float | None
    # The same ratio for the processor, where that was allowed for.
    host: float | None = None


class Side:
    """One job's answer on one device, with the trials behind it."""

    def __init__(self, best: Recommendation, trials: Sequence[Trial]) -> None:
        self.best, self.point = best, Point.of(best)
        place = best.device, best.device_name, best.runtime
        passed = (t for t in trials if t.status in PASSED and t.timings)
        self.trials = [t for t in passed if (t.device, t.device_name, t.runtime) == place]
        own = (trial for trial in self.trials if Point.of(trial) == self.point)
        self._runs = [trial for trial in own if trial.purpose in LONG and not trial.resumed]

    def throughput(self) -> _Reading | None:
        value, bounds = self.best.samples_per_second, self.best.samples_per_second_interval
        if value is None:
            return None
        if mean := self.mean(lambda trial: trial.samples_per_second):
            # Generation's answer rests on one full call, and its interval on all the runs.
            return mean if self.best.first_token_ms else mean._replace(value=value)
        return _Reading(value, bounds and math.log(bounds[1] / bounds[0]) / 2)

    def memory(self, point: Point) -> _Reading | None:
        peaks = [t.peak_memory_bytes for t in self.trials if Point.of(t) == point]
        peak = self.best.peak_memory_bytes if point == self.point else next(iter(peaks), None)
        known = [math.log(value) for value in peaks if value]
        # The peak is one run's, so its doubt does not shrink with their number.
        spread = 2 * statistics.stdev(known) if len(known) > 1 else 0.0
        return _Reading(peak, max(spread, _MEMORY_HALF_WIDTH)) if peak else None

    def latency(self, name: str) -> _Reading | None:
        mean = self.mean(lambda trial: getattr(trial.latency_ms, name, None))
        own = getattr(self.best.latency_ms, name, None)
        return mean or (_Reading(own) if own else None)

    def mean(self, read: Callable[[Trial], float | None]) -> _Reading | None:
        """Over the long runs, each of which had a process of its own."""
        values = list(filter(None, map(read, self._runs)))
        if len(values) < _LEAST_RUNS:
            return None
        pairs = [(log_host_speed(run), read(run)) for run in self._runs]
        runs = [(host, math.log(value)) for host, value in pairs if host is not None and value]
        mean = statistics.geometric_mean(values)
        return _Reading(mean, half_width_of_mean(values), runs * (len(runs) >= _LEAST_RUNS))


def changes(
    before: Side, after: Side, thresholds: Thresholds, is_same_host: bool
) -> Iterator[Change]:
    """`is_same_host` if the two jobs' readings of the processor's speed can be compared."""
    sides, point = (before, after), _common_point(before, after)
    figures: dict[str, tuple[Callable[[Side], _Reading | None], float | None]] = {
        "samples_per_second": (Side.throughput, thresholds.slowdown),
        "end_to_end_samples_per_second": (lambda s: s.mean(_fed_rate), thresholds.slowdown),
        "peak_memory_bytes": (lambda s: s.memory(point or s.point), thresholds.memory_growth),
        "latency_p50_ms": (lambda side: side.latency("p50"), None),
        "latency_p95_ms": (lambda side: side.latency("p95"), None),
    }
    for figure, (read, threshold) in figures.items():
        then, now = map(read, sides)
        if then is None or now is None:
            continue
        sign = -1 if figure.endswith("per_second") else 1
        if is_same_host and then.runs and now.runs:
            ratio, half_width, host = _ratio_at_equal_speed(then.runs, now.runs, -sign)
        else:
            ratio, half_width, host = _plain_ratio(then, now)
        interval = None
        if half_width is not None:
            interval = ratio / math.exp(half_width) - 1, ratio * math.exp(half_width) - 1
        least, most = sorted(sign * bound for bound in interval or (ratio - 1, ratio - 1))
        if not interval and threshold is not None and least > threshold:
            least -= _UNKNOWN_NOISE
        yield Change(
            figure=figure,
            device=after.best.device,
            batch_size=point.batch_size if point and figure == "peak_memory_bytes" else None,
            before=then.value,
            after=now.value,
            change=ratio - 1,
            host_change=host and host - 1,
            interval=interval,
            threshold=threshold,
            finding=_finding(least, most, threshold),
        )


def _plain_ratio(then: _Reading, now: _Reading) -> _Ratio:
    if then.half_width is None or now.half_width is None:
        return _Ratio(now.value / then.value, None)
    return _Ratio(now.value / then.value, math.hypot(then.half_width, now.half_width))


def _ratio_at_equal_speed(before: Runs, after: Runs, sign: int) -> _Ratio:
    """`sign` is -1 for a time, which falls as the processor's speed rises."""
    sides = [[(host, sign * value) for host, value in runs] for runs in (before, after)]
    host_gap, gap = np.mean(sides[1], axis=0) - np.mean(sides[0], axis=0)
    freedom = len(before) + len(after) - 3
    slope = slope_within(sides, noise := unexplained_squares(sides) / freedom)
    variance = noise * (1 / len(before) + 1 / len(after)) + slope.variance * host_gap**2
    ratio = math.exp(sign * (gap - slope.value * host_gap))
    return _Ratio(ratio, student(variance, freedom), math.exp(host_gap))


def _common_point(before: Side, after: Side) -> Point | None:
    """Two searches may end at different sizes by chance, which is no growth in memory."""
    ours, theirs = (
        {Point.of(t) for t in side.trials if t.peak_memory_bytes} for side in (before, after)
    )
    if before.point == after.point:
        return None
    return max(ours & theirs, key=lambda point: (point.batch_size, point.dtype), default=None)


def _fed_rate(trial: Trial) -> float | None:
    return rate([trial.end_to_end]) if trial.end_to_end else None


def _finding(least: float, most: float, threshold: float | None) -> Finding:
    """`least` and `most` bound the share by which the figure got worse."""
    if threshold is not None and most > threshold:
        return "regressed" if least > threshold else "unclear"
    return "worse" if least > 0 else "better" if most < 0 else "same"
