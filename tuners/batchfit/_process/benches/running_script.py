"""The start that is still running, and the trials that it can serve without a new one."""

from __future__ import annotations

from dataclasses import dataclass

from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.rewrites.precision import MIXED
from batchfit._process.settings.base import AS_IS, DTYPE
from batchfit._records.trial import NO_ROOM, Purpose
from batchfit._search.bench import Point
from batchfit._search.option_kinds import changes_loader, only_computing, only_feeding
from batchfit_probe.loops.switching import Switch
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import FirstSteps
from batchfit_probe.serving.loop_session import LoopSession

_IN_PLACE = ("search", "finalist", "option", "comparison")


@dataclass
class Start:
    """What the script was started as."""

    point: Point
    accumulation: int
    # What it showed; None if it was started for something else than a timed trial.
    first: FirstSteps | None
    may_confirm: bool = False
    # Whether it is still that start, and has not been timed, except to find its rate.
    is_untouched: bool = True
    # Of the sizes that it was given in place.
    largest: int = 0


class RunningScript:
    """Only a start of the real command confirms an answer."""

    def __init__(
        self, script: ScriptLauncher, runs: ScriptRuns, survey: ScriptSurvey, is_on_cpu: bool
    ) -> None:
        self._script, self._runs, self._survey = script, runs, survey
        self._is_on_cpu = is_on_cpu
        self._start: Start | None = None
        self._number = 0
        # False once a switch has failed or misled.
        self.may_switch = False
        self._failed_dtypes: set[str] = set()

    def note(self, start: Start) -> None:
        """Of the latest."""
        self._start, self._number = start, self._runs.starts

    def as_started(self, point: Point, accumulation: int, purpose: Purpose) -> FirstSteps | None:
        """If it was started as this trial asks."""
        start = self._current()
        if not (
            start
            and start.is_untouched
            and (start.point, start.accumulation) == (point, accumulation)
        ):
            return None
        if purpose not in ("search", "baseline") and not (
            purpose == "confirm" and start.may_confirm
        ):
            return None
        start.is_untouched = purpose == "search" and start.may_confirm
        counting = self._survey.counting(point.batch_size, accumulation)
        start.first = start.first or self._runs.call(LoopSession.first_steps, counting, None)
        return start.first

    def switched(self, point: Point, accumulation: int, purpose: Purpose) -> FirstSteps | None:
        """None if the trial needs a start of its own."""
        start = self._current()
        if not (start and self._can_switch(start, point, accumulation, purpose)):
            return None
        start.is_untouched, size = False, point.batch_size
        start.largest = max(start.largest, size)
        loader = dict(only_feeding(point).options)
        own = self._survey.own.loader
        assert own is not None
        switch = Switch(
            size,
            loader.get("workers", own.workers),
            loader.get("prefetch_factor", own.prefetch_factor or None),
            bool(loader.get("pin_memory")),
            None if point.dtype == start.point.dtype else point.dtype,
        )
        try:
            self._runs.call(LoopSession.switch, switch)
            counting = self._survey.counting(size, accumulation)
            first = self._runs.call(LoopSession.first_steps, counting, None)
        except Failure as failure:
            if failure.status in NO_ROOM:
                raise
            self.give_up(switch.dtype)
            return None
        # The script may cut its loader's batch up by the size that it was started with.
        shown = start.first and start.point.batch_size in start.first.lengths[1:]
        if first.batch_size != size or (shown and size not in first.lengths[1:]):
            self.may_switch = False
        return first if self.may_switch else None

    def give_up(self, dtype: str | None = None) -> None:
        """After a failure that a real start may not have."""
        if dtype:
            self._failed_dtypes.add(dtype)
        else:
            self.may_switch = False

    def _current(self) -> Start | None:
        return self._start if self._runs.is_running and self._runs.starts == self._number else None

    def _can_switch(self, start: Start, point: Point, accumulation: int, purpose: Purpose) -> bool:
        before, size = start.point, self._survey.dataset_size
        is_open = before.dtype == AS_IS and not self._script.is_placeholder(DTYPE)
        can_cast = is_open and point.dtype in MIXED and point.dtype not in self._failed_dtypes
        # What is compared with a long run must not be made to hold two sets of workers.
        is_plain = purpose != "comparison" or not any(map(changes_loader, (before, point)))
        # After a larger batch the C heap keeps its pages, which spares a smaller one its faults.
        is_flattered = self._is_on_cpu and point.batch_size < max(before.batch_size, start.largest)
        return (
            self.may_switch
            and not (purpose == "comparison" and is_flattered)
            and purpose in _IN_PLACE
            and bool(start.first and start.first.can_switch)
            and start.accumulation == accumulation
            and (point.dtype == before.dtype or (can_cast and purpose != "comparison"))
            and only_computing(point) == Point(*point[:2])
            and only_computing(before) == Point(*before[:2])
            and is_plain
            and point.batch_size <= (size or point.batch_size)
        )
