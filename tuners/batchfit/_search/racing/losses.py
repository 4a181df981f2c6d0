"""Reads one run's curve. Single checks jitter, so none is taken by itself."""

from __future__ import annotations

import math
from statistics import fmean

import numpy as np

from batchfit._records.learning import TrainingRun
from batchfit._search.racing_policy import RACE


def smoothed(run: TrainingRun) -> list[float]:
    """The nearest curve that never rises (isotonic regression)."""
    from scipy.optimize import isotonic_regression

    losses = [point.loss for point in run.points]
    return list(map(float, isotonic_regression(losses, increasing=False).x)) if losses else []


def final_loss(run: TrainingRun) -> float:
    return smoothed(run)[-1] if run.points and not run.diverged else math.inf


def loss_at(run: TrainingRun, share: float) -> float:
    """Smoothed, at this share of the race."""
    if run.diverged or not run.points:
        return math.inf
    times = [point.seconds for point in run.points]
    return float(np.interp(share * run.race_seconds, times, smoothed(run)))


def score(run: TrainingRun) -> float:
    """The lowest mean of a few checks in a row, which a lucky one cannot win."""
    if run.diverged or not (losses := [point.loss for point in run.points]):
        return math.inf
    return min(
        fmean(losses[n : n + RACE.window]) for n in range(max(1, len(losses) - RACE.window + 1))
    )


def seconds_to(run: TrainingRun, target: float) -> float | None:
    """Between two checks, along a line. None if it never got there."""
    if run.diverged or run.start_loss is None:
        return None
    then, before = 0.0, run.start_loss
    for point, loss in zip(run.points, smoothed(run), strict=True):
        if loss <= target:
            share = (before - target) / (before - loss) if before > target else 1
            return then + share * (point.seconds - then)
        then, before = point.seconds, loss
    return None


def jitter(run: TrainingRun) -> float:
    """How far the later checks lie from the line between their neighbours."""
    losses = [point.loss for point in run.points][len(run.points) // 3 :]
    triples = zip(losses, losses[1:], losses[2:], strict=False)
    return fmean([abs(b - (a + c) / 2) for a, b, c in triples] or [0])
