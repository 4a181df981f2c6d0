"""Rates compared at an equal speed of the processor, by an analysis of covariance."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from batchfit._records.trial import Trial
from batchfit._search.policy import POLICY

# The logarithms of the processor's speed and of a rate, in each run of one setting.
Runs = Sequence[tuple[float, float]]


class Slope(NamedTuple):
    value: float
    variance: float


def log_host_speed(trial: Trial) -> float | None:
    speeds = [timing.host_speed for timing in trial.timings if timing.host_speed]
    return math.log(statistics.harmonic_mean(speeds)) if speeds else None


def slope_within(groups: Iterable[Runs], noise: float) -> Slope:
    """`noise` is the variance of one run that the processor does not explain."""
    hosts, rates = _centred(groups)
    usual, spread = POLICY.host_slope
    weight = max(noise, 1e-12) / spread**2
    precision = hosts @ hosts + weight
    return Slope((hosts @ rates + weight * usual) / precision, noise / precision)


def _centred(groups: Iterable[Runs]) -> np.ndarray:
    return np.concatenate([runs - np.mean(runs, axis=0) for runs in groups]).T
