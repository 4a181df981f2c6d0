"""How much faster one point is than the baseline, from runs that alternated."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from batchfit._records.trial import Trial
from batchfit._search import statistics
from batchfit._search.bench import Point
from batchfit._search.generation_rates import sample_doubt
from batchfit._search.history import LONG, History
from batchfit._search.intervals import long_run_half_width
from batchfit._search.policy import SearchPolicy


class Ratio(NamedTuple):
    """Two rates of the same moments, and half the 95% interval of their ratio's logarithm."""

    rate: float
    baseline_rate: float
    half_width: float

    @property
    def value(self) -> float:
        return self.rate / self.baseline_rate

    @property
    def interval(self) -> tuple[float, float]:
        return self.value * math.exp(-self.half_width), self.value * math.exp(self.half_width)


class Gain(NamedTuple):
    """A point against the baseline."""

    point: Point
    model: Ratio
    end_to_end: Ratio | None
    # False if the figures are only the search's, since either side had no long run.
    is_from_long_runs: bool
    # Where the loader was timed at the baseline only: as if each sample lost the same time to it.
    estimate: Ratio | None = None

    @property
    def seen(self) -> Ratio:
        """What the user will see."""
        return self.end_to_end or self.estimate or self.model


def gain_of(history: History, point: Point) -> Gain | None:
    """None unless both were timed."""
    sides = (point, history.question.baseline)
    long_runs = [history.long_runs(side) for side in sides]
    ours, theirs = long_runs if all(long_runs) else (history.evidence(side) for side in sides)
    if not ours or not theirs:
        return None
    model = _ratio(history, ours, theirs, lambda trial: trial.samples_per_second or 0)
    ours, theirs = ([trial for trial in side if trial.end_to_end] for side in (ours, theirs))
    if ours and theirs:
        return Gain(point, model, _ratio(history, ours, theirs, _loader_rate), all(long_runs))
    if not theirs:
        return Gain(point, model, None, all(long_runs))
    lost = max(0.0, 1 / max(map(_loader_rate, theirs)) - 1 / model.baseline_rate)
    rate, before = (1 / (1 / alone + lost) for alone in (model.rate, model.baseline_rate))
    return Gain(point, model, None, all(long_runs), Ratio(rate, before, model.half_width))


def _loader_rate(trial: Trial) -> float:
    assert trial.end_to_end is not None
    return statistics.rate([trial.end_to_end])


def _ratio(
    history: History, ours: Sequence[Trial], theirs: Sequence[Trial], read: Callable[[Trial], float]
) -> Ratio:
    """The baseline's rate is interpolated to the moments at which the point ran, so that a steady
    drift cancels. Beyond the baseline's first or last run it cannot, and the interval allows for
    it."""
    logs = [np.log([read(trial) for trial in side]) for side in (ours, theirs)]
    if ours == theirs:
        return Ratio(rate := math.exp(logs[0].mean()), rate, 0.0)
    ends = list(itertools.accumulate(trial.elapsed_seconds for trial in history.trials))
    at, known = ([ends[t.number] - t.elapsed_seconds / 2 for t in side] for side in (ours, theirs))
    weights = np.array([np.interp(at, known, unit).mean() for unit in np.eye(len(theirs))])
    spread = long_run_half_width(history, [*ours, *theirs], [list(side) for side in logs])
    scale = math.sqrt(1 / len(ours) + weights @ weights)
    doubt = math.hypot(spread * scale, sample_doubt(history.trials, ours, theirs))
    if ours[0].purpose in LONG and theirs[0].purpose in LONG:
        doubt = math.hypot(doubt, _unseen_drift(at, known, history.question.policy))
    return Ratio(math.exp(logs[0].mean()), math.exp(weights @ logs[1]), doubt)


def _unseen_drift(at: list[float], known: list[float], policy: SearchPolicy) -> float:
    """How far the machine's speed may have wandered from the `known` moments, in the mean."""
    gaps = np.abs(np.array(at) - np.clip(at, known[0], known[-1]))
    return policy.unseen_drift * float(np.sqrt(np.minimum(1, gaps / policy.drift_seconds)).mean())
