"""How long a watched loop runs before it pauses. A goal says how many steps are still lacking."""

from __future__ import annotations

import math
from collections.abc import Callable

from batchfit_probe.loops.cutting import LoopStep
from batchfit_probe.loops.shapes import NewShapes
from batchfit_probe.loops.timer import HISTORY_STEPS, Timer, Totals

Goal = Callable[[Totals], float]

_WARM_UP_BATCHES = 2
# A loop this slow is not held up by its loader, so what was read ahead need not be used up.
_LONGEST_DRAIN_SECONDS = 4.0
# A gradient scaler halves its scale at each skipped update.
_MOST_SKIPPED = 64
# Batches of random sizes differ too much for a block of fewer.
_LEAST_RAGGED_BATCHES = 12
# A block is lengthened to a whole number of periods, unless one period takes longer than this.
_LONGEST_PERIOD_SECONDS = 5.0
# The bursts of a shorter epoch are too uneven for a block of less than all of it.
_FEW_BURSTS = 4
# Fewer steps show no period.
_LEAST_SURVEYED_STEPS = 6


def warm(timer: Timer, shapes: NewShapes) -> Goal:
    """Until all lazily made state exists, and the loader's workers have no head start."""

    def missing(totals: Totals) -> float:
        if timer.latest.is_uncountable or always_overflows(timer):
            return 0
        if not totals.steps:
            return 1
        epoch, ahead = timer.history[-1].epoch, 0
        if epoch and totals.seconds - timer.history[0].seconds < _LONGEST_DRAIN_SECONDS:
            ahead = min(epoch.read_ahead, epoch.batches or epoch.read_ahead)
        has_state = timer.counting.updates_by_hand or timer.updates >= min(timer.optimizers, 2)
        is_warm = has_state and shapes.is_settled
        return 0 if is_warm and totals.batches >= _WARM_UP_BATCHES + ahead else 1

    return missing


def always_overflows(timer: Timer) -> bool:
    return timer.skipped_updates > _MOST_SKIPPED and not timer.updates


def can_survey(timer: Timer, seconds: float) -> bool:
    return _LEAST_SURVEYED_STEPS * timer.history[-1].seconds < seconds


def survey(timer: Timer, seconds: float) -> Goal:
    """Enough steps for any period to show three times, within these seconds."""
    in_time = lasting(seconds)
    return lambda totals: min(HISTORY_STEPS - totals.steps, in_time(totals))


def block(timer: Timer, full: LoopStep, batches: int) -> Goal:
    """As many samples as this many full batches hold, and all work that recurs in proportion."""
    epoch, size = full.epoch, full.samples / full.batches
    # Workers deliver their batches in bursts.
    burst = max(1, epoch.workers if epoch else 0)
    if epoch and epoch.workers and epoch.batches and epoch.batches < _FEW_BURSTS * burst:
        burst = epoch.batches
    batches = burst * math.ceil(batches / burst)
    period = timer.period()
    if sum(step.seconds for step in timer.history[1:][-period:]) > _LONGEST_PERIOD_SECONDS:
        period = 1

    def missing(totals: Totals) -> float:
        if epoch and epoch.is_ragged:
            lacking = (max(batches, _LEAST_RAGGED_BATCHES) - totals.batches) / full.batches
        else:
            lacking = (batches * size - totals.samples) / full.samples
        steps = totals.steps + max(0, math.ceil(lacking))
        return period * math.ceil(steps / period) - totals.steps

    return missing


def samples(count: int) -> Goal:
    """The whole number of steps that comes nearest, and at least one."""

    def missing(totals: Totals) -> float:
        if not totals.steps:
            return 1
        return round((count - totals.samples) / (totals.samples / totals.steps))

    return missing


def lasting(seconds: float) -> Goal:
    """At least one step. Half of what seems to be lacking is run at a time, as speeds change."""

    def missing(totals: Totals) -> float:
        if not totals.steps:
            return 1
        spent = totals.seconds
        return (seconds - spent) / (spent / totals.steps) / 2

    return missing
