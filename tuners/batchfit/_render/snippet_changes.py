"""What a snippet takes from the answer's changes. A published report is a stranger's text, so only
plain names and numbers come through."""

from __future__ import annotations

import re

from batchfit._analysis.same_result import grounds
from batchfit._process.benches.step_changes import IN_A_LOOP
from batchfit._process.settings.base import ACCUMULATION, LEARNING_RATE, SIZE, STEP_COUNT
from batchfit._records.recommendation import Recommendation
from batchfit._render import whole_run

_PLACE = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", re.ASCII)
_OF_THE_BATCH = IN_A_LOOP[SIZE], IN_A_LOOP[ACCUMULATION]


def step_counts(best: Recommendation, owner: str) -> dict[str, int]:
    """The new counts of steps among this object's settings."""
    counts = _numbers(best, STEP_COUNT)
    own = (place for place in counts if place.rpartition(".")[0] == owner)
    return {place.rpartition(".")[2]: int(counts[place]) for place in own}


def rate_places(best: Recommendation) -> list[str]:
    return list(_numbers(best, LEARNING_RATE))


def counts_reminder(best: Recommendation) -> str | None:
    """For a loop of the user's own, whose counts cannot be seen."""
    growth = 1.0
    for change in best.changes or ():
        before, after = change.before, change.after
        if change.where in _OF_THE_BATCH and type(before) is int and type(after) is int:
            growth *= after / max(1, before)
    if round(growth, 3) == 1:
        return None
    return f"# Keep your epochs, and divide any count of updates, as in a schedule, by {growth:g}."


def as_comments(best: Recommendation) -> list[str]:
    """The time before and after, and why the result should stay the same."""
    why = f"{grounds(best.same_result)}." if best.same_result and best.verdict == "use" else None
    return [f"# {sentence}" for sentence in (whole_run.lead(best), why) if sentence]


def _numbers(best: Recommendation, setting: str) -> dict[str, float]:
    return {
        change.where: change.after
        for change in best.changes or ()
        if change.setting == setting
        and isinstance(change.after, int | float)
        and _PLACE.fullmatch(change.where)
    }
