"""Checks the trials that a running script made without a new start against the real starts.

Such a trial changes only the loader. It misleads where other code reads the batch size too.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from batchfit._records.trial import Trial
from batchfit._search.bench import Point

# A real start may be this many times slower, or need this many times the memory.
_SLOWER, _LARGER = 1.5, 1.2


def disagreement(trials: Sequence[Trial]) -> Trial | None:
    """The first real start that contradicts one."""
    seen: dict[Point, Trial] = {}
    has_ended = False
    for trial in trials:
        if trial.in_place and trial.samples_per_second:
            seen.setdefault(Point.of(trial), trial)
        elif (hoped := seen.get(Point.of(trial))) and _contradicts(trial, hoped, has_ended):
            return trial
        has_ended |= bool(trial.whole_run and "end" in trial.whole_run.covers)
    return None


def without_misleading(trials: Sequence[Trial]) -> Sequence[Trial]:
    """After a disagreement they say nothing, and the start that showed it is a plain trial, so that
    the search goes on from there."""
    if (real := disagreement(trials)) is None:
        return trials
    void: dict[str, object] = {
        "status": "interrupted",
        "timings": (),
        "hurried": False,
        "whole_run": None,
    }
    void["message"] = "it was made in place, and a real start disagreed with such a trial"
    plain = {"purpose": "search", "training_test": None, "tried": None}

    def corrected(trial: Trial) -> Trial:
        if trial.in_place or (trial is real and not real.timings):
            return trial._replace(**plain, **void)
        return trial._replace(**plain) if trial is real else trial

    return list(map(corrected, trials))


def _contradicts(real: Trial, hoped: Trial, has_ended: bool) -> bool:
    """`has_ended` says whether the script could be taken to its end before."""
    if real.in_place:
        return False
    run, peak = real.whole_run, real.peak_memory_bytes or 0
    has_failed = bool(run and has_ended and "end" not in run.covers)
    if real.status in ("error", "crashed") or has_failed:
        return True
    is_larger = peak - (run.later_bytes if run else 0) > _LARGER * (hoped.peak_memory_bytes or peak)
    rate = _best_rate(real)
    return is_larger or bool(rate and _SLOWER * rate < (hoped.samples_per_second or 0))


def _best_rate(trial: Trial) -> float:
    """A long run also meets pauses, such as the garbage collector's, that a brief trial misses."""
    rates = (timing.samples / timing.seconds for timing in trial.timings)
    return max(rates, default=trial.samples_per_second or 0)


def shows_no_gain(trials: Sequence[Trial], point: Point, baseline: Point, least: float) -> bool:
    """Whether both ran in place twice, and tied. The baseline's own start is left out: other sizes
    have warmed the heap since, which alone makes later trials look faster."""
    ours, theirs = (
        [t.samples_per_second or 0 for t in trials if t.in_place and Point.of(t) == own]
        for own in (point, baseline)
    )
    is_known = point != baseline and min(len(ours), len(theirs)) > 1
    return is_known and statistics.median(ours) <= (1 + least) * statistics.median(theirs)
