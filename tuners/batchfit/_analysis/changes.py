"""How an answer's figures changed between two jobs, and whether that is more than noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from batchfit._records.changes import Change, Finding, Outcome
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import LONG, PASSED
from batchfit._search.intervals import half_width_of_mean
from batchfit._search.statistics import rate

MEMORY = "peak_memory_bytes"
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

    def of(self, figure: str) -> float | None:
        if figure.endswith("per_second"):
            return self.slowdown
        return self.memory_growth if figure == MEMORY else None


class _Reading(NamedTuple):
    """A figure, and half the 95% interval of its logarithm."""

    value: float
    half_width: float | None = None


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

    def fed_rate(self) -> _Reading | None:
        """A slow loader may have left the time for one run only."""
        once = self.best.step and self.best.step.end_to_end_samples_per_second
        seen = [value for value in map(_fed_rate, self._runs) if value]
        value = statistics.geometric_mean(seen) if seen else once
        return self.mean(_fed_rate) or (_Reading(value) if value else None)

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
        # A machine's speed also drifts between two jobs, which no number of runs averages out.
        drift = statistics.stdev(map(math.log, values))
        half_width = math.hypot(half_width_of_mean(values), drift)
        return _Reading(statistics.geometric_mean(values), half_width)


class Compared(NamedTuple):
    """The figures that both jobs have, and the checked ones that only one has."""

    changes: list[Change]
    one_sided: list[str]


def compare(before: Side, after: Side, thresholds: Thresholds) -> Compared:
    point, found = _common_point(before, after), Compared([], [])
    figures: dict[str, Callable[[Side], _Reading | None]] = {
        "samples_per_second": Side.throughput,
        "end_to_end_samples_per_second": Side.fed_rate,
        MEMORY: lambda side: side.memory(point or side.point),
        "latency_p50_ms": lambda side: side.latency("p50"),
        "latency_p95_ms": lambda side: side.latency("p95"),
    }
    for figure, read in figures.items():
        then, now = read(before), read(after)
        if then and now:
            half_width = None
            if then.half_width is not None and now.half_width is not None:
                half_width = math.hypot(then.half_width, now.half_width)
            device, size = after.best.device, point and figure == MEMORY and point.batch_size
            change = change_of(figure, device, then.value, now.value, half_width, thresholds)
            found.changes.append(change._replace(batch_size=size or None))
        elif (then or now) and thresholds.of(figure) is not None:
            found.one_sided.append(figure)
    return found


def change_of(
    figure: str,
    device: str,
    before: float,
    after: float,
    half_width: float | None,
    thresholds: Thresholds,
) -> Change:
    """`half_width` is that of the 95% interval of the ratio's logarithm."""
    ratio, threshold, interval = after / before, thresholds.of(figure), None
    if half_width is not None:
        interval = ratio / math.exp(half_width) - 1, ratio * math.exp(half_width) - 1
    sign = -1 if figure.endswith("per_second") else 1
    least, most = sorted(sign * bound for bound in interval or (ratio - 1, ratio - 1))
    if not interval and threshold is not None and least > threshold:
        least -= _UNKNOWN_NOISE
    return Change(
        figure=figure,
        device=device,
        before=before,
        after=after,
        change=ratio - 1,
        interval=interval,
        threshold=threshold,
        finding=_finding(least, most, threshold),
    )


def verdict_of(changes: Iterable[Change], obstacles: Sequence[str] = ()) -> Outcome:
    """`obstacles` are the reasons why some figure could not be judged."""
    findings = {change.finding for change in changes}
    if "regressed" in findings:
        return "regressed"
    return "undecided" if obstacles or "unclear" in findings else "passed"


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
