"""Comparing two tests of training."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from batchfit._records.same_result import TrainingTest
from batchfit._search.same_result.policy import SAME_RESULT


def loss_factor(
    ours: tuple[float, float], theirs: tuple[float, float], ratios: Sequence[float]
) -> float | None:
    """What makes our losses comparable with theirs, from both starting losses and their errors.

    A loss that is summed grows by one of the `ratios` between the two batches. One that changes
    in any other way, as with in-batch negatives, cannot be compared: then it is None.
    """
    (loss, error), (wanted, their_error) = ours, theirs
    factor = min((1.0, *(1 / ratio for ratio in ratios)), key=lambda f: abs(f * loss - wanted))
    spread = SAME_RESULT.start_sigmas * math.hypot(factor * error, their_error)
    allowed = max(SAME_RESULT.same_loss * abs(wanted), spread)
    return factor if abs(factor * loss - wanted) <= allowed else None


def factor_between(ours: TrainingTest, theirs: TrainingTest, sizes: float) -> float | None:
    """The `loss_factor` of two tests. `sizes` is our batch size over theirs."""
    if ours.start_loss is None or theirs.start_loss is None:
        return None
    counts = ours.accumulation_steps / theirs.accumulation_steps
    return loss_factor(
        (ours.start_loss, ours.start_loss_error),
        (theirs.start_loss, theirs.start_loss_error),
        (sizes, counts, sizes * counts),
    )


def gradient_error(ours: TrainingTest, theirs: TrainingTest) -> float | None:
    """Relative to theirs; None unless both were recorded."""
    if not ours.gradient or len(ours.gradient) != len(theirs.gradient):
        return None
    return math.dist(ours.gradient, theirs.gradient) / (math.hypot(*theirs.gradient) or math.nan)


def final_loss(test: TrainingTest) -> float:
    """Infinite for one that did not get to its end."""
    if test.judging_samples:
        return math.inf if test.judged_loss is None else test.judged_loss
    if len(test.points) < SAME_RESULT.stretches:
        return math.inf
    return fmean(p.loss for p in test.points[-round(SAME_RESULT.judged_share * len(test.points)) :])


def has_fallen(start: float, finals: Sequence[float]) -> bool:
    least = max(SAME_RESULT.least_fall * abs(start), SAME_RESULT.least_jitters * _spread(finals))
    return start - fmean(finals) > least


def highest_as_good(start: float, finals: Sequence[float]) -> float:
    """The highest loss that is as good as these, which are of one setting with several seeds."""
    mean = fmean(finals)
    margin = min(SAME_RESULT.loss_margin * abs(mean), SAME_RESULT.fall_margin * (start - mean))
    return mean + min(max(margin, _spread(finals) / 2), SAME_RESULT.most_margins * margin)


def _spread(finals: Sequence[float]) -> float:
    return max(finals) - min(finals)
