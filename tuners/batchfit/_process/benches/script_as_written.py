"""The bench for a script that is only timed as it is, so that no setting has to be found."""

from __future__ import annotations

from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.settings.base import AS_IS
from batchfit._records.trial import Purpose
from batchfit._search.bench import Exhausted, Point, Recipe
from batchfit_probe.protocol.messages import Block, DataInfo, WarmUp
from batchfit_probe.serving.loop_session import LoopSession


class ScriptAsWritten(DeviceBench):
    """Every trial is a new start of the user's own command, whatever its point."""

    def load(self) -> DataInfo:
        self._runs = ScriptRuns(self.session, self.set_cap)
        self._script = ScriptLauncher(self.job, self.session.opened.runtime.threads)
        self._script.may_fork = self.session.launcher.forks
        self._survey = ScriptSurvey(self._script, self._runs, self.job, self.with_workers)
        first = self._survey.only_watch(self.clock.limit)
        self.code.note(found := self._runs.call(LoopSession.describe))
        self.model = self.code.described(found)
        self.data = DataInfo(batch_size=first.batch_size)
        return self.data

    def adapted(self, spec: Spec) -> Spec:
        return Spec.load(spec, {"dtypes": AS_IS, "baseline.dtype": AS_IS})

    def recipe(self, spec: Spec) -> Recipe:
        return Recipe()

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        script = self._script
        self._runs.start(replace(script.given_with({}), is_brief=script.is_brief))
        counting = self._survey.counting(point.batch_size)
        first = self._runs.call(LoopSession.first_steps, counting, None)
        self._runs.call(LoopSession.thaw_heap)
        return first.warm_up

    def run(self, steps: int) -> Block:
        if not (block := self._runs.call(LoopSession.run, steps)).steps:
            self._script.is_brief = True
            raise Exhausted
        return self.with_workers(block)
