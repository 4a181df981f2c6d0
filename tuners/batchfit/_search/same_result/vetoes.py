"""What the runs to the program's end hold against a setting, however well it begins to learn.

Each reason is a clause. It compares the setting's run, `ours`, with the user's own, `theirs`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from batchfit._records.whole_run import WholeRun
from batchfit._search.same_result.policy import SAME_RESULT

_Curve = Sequence[tuple[float, float]]
_OTHER_SCHEDULE = "its learning-rate schedule took another course than yours"
# Two runs have read a rate at the same point if that is this share, or this many updates, apart.
_SAME_POINT, _UPDATES_APART = 0.004, 5


def against_any_batch(theirs: WholeRun) -> str | None:
    """What rules out every other effective batch before one is tried."""
    if theirs.bound == "environment_steps":
        return "the run counts environment steps, so a larger batch is more work"
    if theirs.averages_weights:
        return "the run keeps a moving average of its weights, which would lag with fewer updates"
    return None


def against_larger_batches(ours: WholeRun, theirs: WholeRun) -> str | None:
    """What one larger effective batch shows of them all."""
    for place, count in theirs.step_limits.items():
        if ours.step_limits.get(place) == count:
            return f"the run counts steps at {place}, and no setting was found for that number"
    # A second model or a later stage may share the batch size, and have a rate of its own.
    pairs = zip(ours.learning_rates, theirs.learning_rates, strict=False)
    if len({math.isclose(new, old, rel_tol=1e-4) for new, old in pairs if old}) > 1:
        return "a later optimizer has a learning rate of its own, which would not follow"
    return None if _have_same_schedules(ours, theirs) else _OTHER_SCHEDULE


def against_this_size(ours: WholeRun, theirs: WholeRun) -> str | None:
    """For any other batch size, even with the same updates. A smaller change may still do."""
    if not _have_same_schedules(ours, theirs):
        return _OTHER_SCHEDULE
    # The test of learning may have ended before they began.
    later = zip(ours.optimizer_updates[1:], theirs.optimizer_updates[1:], strict=False)
    for new, old in later:
        if new < min(SAME_RESULT.least_later_updates, old / 1.5):
            return f"a later optimizer would make {new:,} updates in place of {old:,}"
    new_samples, old_samples = ours.evaluated_samples, theirs.evaluated_samples or 0
    if new_samples is not None and new_samples < SAME_RESULT.least_evaluated * old_samples:
        return (
            f"an evaluation that takes only whole batches would read {new_samples:,} samples "
            f"in place of {old_samples:,}"
        )
    return None


def _have_same_schedules(ours: WholeRun, theirs: WholeRun) -> bool:
    pairs = zip(ours.rate_curves, theirs.rate_curves, strict=False)
    updates = min(run.total_updates or 1 for run in (ours, theirs))
    apart = min(SAME_RESULT.schedule_shift, max(_SAME_POINT, _UPDATES_APART / updates))
    shared = [(_shared(new, old, apart), _shared(old, new, apart)) for new, old in pairs]
    return all(_lies_on(new, old) and _lies_on(old, new) for new, old in shared)


def _near(curve: _Curve, share: float, apart: float) -> list[float]:
    return [rate for own, rate in curve if abs(own - share) <= apart]


def _shared(curve: _Curve, other: _Curve, apart: float) -> _Curve:
    """A rate may be known at few points. These are the ones that both have, on their own scale."""
    points = [(share, rate) for share, rate in curve if _near(other, share, apart)]
    highest = max((rate for _, rate in points), default=0)
    return [(share, rate / highest) for share, rate in points] if highest else []


def _lies_on(curve: _Curve, other: _Curve) -> bool:
    """A short warm-up is too steep to be compared, and is left to the test of learning."""
    shift, margin = SAME_RESULT.schedule_shift, SAME_RESULT.same_rate
    later = ((rate, _near(other, share, shift)) for share, rate in curve if share > shift)
    return all(min(near) - margin <= rate <= max(near) + margin for rate, near in later if near)
