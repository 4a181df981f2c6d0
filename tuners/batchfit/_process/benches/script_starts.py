"""Starts a script at a trial's setting, and makes sure that its steps follow that setting."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from batchfit._process.benches import size_meaning
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.script_checks import ScriptChecks
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_options import ScriptOptions
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.timeouts import timeout
from batchfit._search.bench import DataEnded, Point
from batchfit._search.option_kinds import only_feeding
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import ENDED_EARLY, ONLY_INFERS, FirstSteps
from batchfit_probe.serving.loop_session import LoopSession

# These end a job whose script has never worked. Once it has, they are one size's fault.
_SCRIPT_FAULTS = (ONLY_INFERS, "no_steps", "script_failed")


class ScriptStarts:
    """A start that shows the setting to count something else is repeated with that knowledge."""

    def __init__(
        self,
        bench: DeviceBench,
        script: ScriptLauncher,
        runs: ScriptRuns,
        survey: ScriptSurvey,
        options: ScriptOptions,
    ) -> None:
        self._bench, self._script, self._runs, self._survey = bench, script, runs, survey
        self._checks = ScriptChecks(script.settings, options)

    def start(self, point: Point, accumulation: int) -> FirstSteps:
        size, script, survey = point.batch_size, self._script, self._survey
        try:
            self._runs.start(script.at(point, accumulation))
            with self._bench.session.watching(timeout(self._bench.timeouts.first_step(point))):
                counting = survey.counting(size, accumulation)
                first = self._runs.call(LoopSession.first_steps, counting, None)
        except Failure as failure:
            self._bench.code.require_unchanged()
            if failure.code != ENDED_EARLY:
                raise
            can_lengthen, script.is_brief = script.can_lengthen(), True
            if not can_lengthen:
                raise too_short(failure.message) from None
            return self.start(point, accumulation)
        if first.has_idle_optimizer and survey.own.dtype and not survey.own.has_idle_optimizer:
            cause = "the script never updates at this size"
            raise Failure("unsupported", f"{cause}, probably because an epoch has too few batches")
        if survey.notices_division(first, size, accumulation):
            return self.start(point, accumulation)
        survey.meaning = survey.meaning or size_meaning.evident(first, size)
        if not (meaning := survey.meaning) or not meaning.holds(first, size):
            if len(survey.followed) < 2:
                survey.calibrate(first, size)
                if survey.meaning != meaning:
                    return self.start(point, accumulation)
            assert meaning is not None
            seen, unit = meaning.seen(first), "tokens" if meaning.in_tokens else "samples"
            cause = f"the script's batches held {seen} {unit}, not {round(size * meaning.scale)}"
            if seen < size * meaning.scale and not meaning.whole_updates:
                raise DataEnded("unsupported", f"{cause}, probably because it has no more")
            raise Failure("unsupported", cause)
        survey.followed.add(size)
        self._checks.require(first, point, accumulation)
        return first

    def require_as_asked(self, first: FirstSteps, point: Point, accumulation: int) -> None:
        """For the steps of a start that was made earlier."""
        meaning = self._survey.meaning
        if meaning and not meaning.holds(first, point.batch_size):
            cause = f"the script's batches held {meaning.seen(first)}, not {point.batch_size}"
            raise Failure("unsupported", cause)
        self._checks.require(first, only_feeding(point), accumulation)

    @contextlib.contextmanager
    def blaming_the_size(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if failure.code in _SCRIPT_FAULTS and self._survey.followed:
                failure.code = None
            raise


def too_short(cause: str) -> Failure:
    return Failure("unsupported", f"{cause}; give it more epochs, steps or data")
