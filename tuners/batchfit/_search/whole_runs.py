"""What the runs to the program's end establish: the memory that a size needs later on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from batchfit._records.trial import NO_ROOM, Trial
from batchfit._search.bench import Point, Variant
from batchfit._search.question import Question

# Two runs do the same work if their samples differ by less; a last batch may be short or dropped.
_SAME_WORK = 1.15
# Two peaks of one setting differ by as much.
_PEAK_NOISE = 1.03
# A run that was stopped for its memory is taken to have needed this many budgets.
_UNKNOWN_EXCESS = 2
# Beyond the sizes that ran to the end, later memory may be fixed or grow with the batch. A guess
# that is too low costs one more such run, and one that is too high costs the gain.
_EXPECTED_RISE = 0.5


class LaterMemory(NamedTuple):
    """How the rest of the run bounds one variant."""

    # By size: the whole run's peak, and how far that lay above the peak of the first steps.
    peaks: Mapping[int, float] = {}
    extras: Mapping[int, float] = {}
    largest_size: float = math.inf

    def needed(self, size: int, first_peak: float) -> float:
        if len(self.peaks) > 1 and size >= min(self.peaks):
            return max(first_peak, _along(self.peaks, size))
        if size in self.peaks:
            return max(first_peak, self.peaks[size])
        if not self.extras:
            return first_peak
        extras = {0: 0.0, **self.extras}
        known, extended = _along(extras, min(size, max(extras))), _along(extras, size)
        return first_peak + known + _EXPECTED_RISE * (extended - known)


class WholeRuns:
    """The user's own setting runs today, so one that needs no more memory is safe in any case."""

    def __init__(self, trials: Sequence[Trial], question: Question) -> None:
        self._question = question
        self.is_wanted = question.abilities.runs_to_end and not question.has_fixed_size
        self.attempts = [trial for trial in trials if trial.purpose == "whole_run"]
        # A job that goes on from another may have the time that that one lacked.
        self._runs = [
            t
            for t in self.attempts
            if not t.resumed or not _signs_in(t) or spoils_variant(t, question)
        ]
        self.own = self.at(question.baseline)
        # The points at which the program fails, though it does not at the user's own setting.
        self.failed = {
            Point.of(run)
            for run in self._runs
            if (_ending(self.own), _ending(run)) == ("end", "failed")
        }
        telling = [run for run in self._runs if not spoils_variant(run, question)]
        self.signs = list(dict.fromkeys(sign for run in telling for sign in self._named(run)))
        self.lacked_time = any(
            _ending(run) == "timeout" or run.status == "timeout" or (run.hurried and _signs_in(run))
            for run in telling
        )

    def at(self, point: Point) -> Trial | None:
        return next((run for run in reversed(self._runs) if Point.of(run) == point), None)

    @property
    def is_capped(self) -> bool:
        """Whether the answer may need no more memory than the user's own setting."""
        return bool(self.signs) and self._question.knows_baseline

    @property
    def safest_size(self) -> int:
        """The user's own, or the smallest allowed if the limits rule that out."""
        return max(self._question.baseline.batch_size, self._question.sizes.values[0])

    def later_memory(self, variant: Variant) -> LaterMemory:
        baseline = self._question.baseline
        # What comes later depends little on the variant, so the two together show its slope.
        extras = self.extras(baseline.variant) | self.extras(variant)
        own = [run for run in self._runs if Point.of(run).variant == variant]
        peaks = {run.batch_size: run.peak_memory_bytes for run in own if run.peak_memory_bytes}
        if own and own[-1].status in NO_ROOM and not own[-1].peak_memory_bytes:
            # It left no reading. The next must hold, so that it gives one.
            peaks[own[-1].batch_size] = _UNKNOWN_EXCESS * self._question.memory_budget
        return LaterMemory(peaks, extras, self.safest_size if self.is_capped else math.inf)

    def extras(self, variant: Variant) -> dict[int, float]:
        own = (run for run in self._runs if Point.of(run).variant == variant)
        return {run.batch_size: run.whole_run.later_bytes for run in own if run.whole_run}

    def covering(self, point: Point) -> Trial | None:
        """The smallest run that held, of the same variant and at least this size."""
        held = (run for run in self._runs if run.status == "ok" and self._is_within_cap(run))
        larger = (r for r in held if Point.of(r).variant == point.variant and Point.of(r) >= point)
        return min(larger, key=lambda run: run.batch_size, default=None)

    def vouches_for(self, point: Point) -> bool:
        """Whether it fits, and works, for the whole run."""
        if point in self.failed or (self.failed and not self.at(point)):
            return False
        baseline = self._question.baseline
        is_no_larger = point.variant == baseline.variant and point <= baseline
        is_own = is_no_larger and self._question.knows_baseline and not self._lacks_room(self.own)
        return not self.is_wanted or is_own or self.covering(point) is not None

    def does_same_work(self, point: Point) -> bool | None:
        """Whether it trains on as many samples as the user's own setting; None if unknown."""
        runs = (self.at(point), self.own)
        ours, theirs = (run and run.whole_run and run.whole_run.total_samples for run in runs)
        return 1 / _SAME_WORK < ours / theirs < _SAME_WORK if ours and theirs else None

    def _named(self, run: Trial) -> list[str]:
        where = f"at batch size {run.batch_size}, " if Point.of(run) in self.failed else ""
        return [where + sign for sign in _signs_in(run)]

    def _is_within_cap(self, run: Trial) -> bool:
        if not self.is_capped or run is self.own:
            return True
        own = self.own and self.own.peak_memory_bytes
        is_complete = bool(run.whole_run and "end" in run.whole_run.covers)
        return is_complete and (run.peak_memory_bytes or 0) <= _PEAK_NOISE * (own or math.inf)

    @staticmethod
    def _lacks_room(run: Trial | None) -> bool:
        return run is not None and run.status in NO_ROOM


def spoils_variant(trial: Trial, question: Question) -> bool:
    """Whether it is a run to the end that a dtype or an option has made fail, or made longer."""
    is_changed = Point.of(trial).variant != question.baseline.variant
    return is_changed and trial.purpose == "whole_run" and trial.status == "unsupported"


def _along(readings: Mapping[int, float], size: int) -> float:
    """On the lines between them, and beyond the last two on theirs."""
    sizes = sorted(readings)
    values = [readings[known] for known in sizes]
    slope = max(0.0, (values[-1] - values[-2]) / (sizes[-1] - sizes[-2]))
    return float(np.interp(size, sizes, values)) + slope * max(0, size - sizes[-1])


def _ending(run: Trial | None) -> str | None:
    return run.whole_run.ending if run and run.whole_run else None


def _signs_in(run: Trial) -> list[str]:
    if run.whole_run:
        return run.whole_run.unreached
    cause = (run.message or run.status).partition("\n")[0]
    return [] if run.status in NO_ROOM else [f"the run to its end did not finish ({cause})"]
