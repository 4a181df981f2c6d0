"""Compares what a script computes in a dtype, or with options, with what it computes plainly."""

from __future__ import annotations

import math
from dataclasses import replace

from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.settings.base import AS_IS, DTYPE
from batchfit._search.bench import Point
from batchfit._search.option_kinds import only_computing
from batchfit_probe.loops.sketching import SketchedStep, SketchPlan
from batchfit_probe.numerics import agreement
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.loop_session import LoopSession


class ScriptNumerics:
    """Each side is a start of its own, from the same weights and batches and without dropout."""

    def __init__(
        self, script: ScriptLauncher, runs: ScriptRuns, survey: ScriptSurvey, seed: int
    ) -> None:
        self._script, self._runs, self._survey, self._seed = script, runs, survey, seed

    def check(self, point: Point, reference_size: int) -> None:
        """Raises a `numerics` Failure. Workers are left out: they draw other random numbers."""
        own = self._survey.own.dtype
        is_lower = agreement.has_reference(point.dtype, False) and point.dtype != own
        ours = only_computing(point)._replace(batch_size=min(point.batch_size, reference_size))
        full = "fp32" if self._script.is_placeholder(DTYPE) else AS_IS
        if ours == (plain := Point(ours.batch_size, full if is_lower else point.dtype)):
            return
        found = self._sketch(ours, SketchPlan())
        if broken := [
            name for name, values in found.values.items() if any(map(math.isnan, values))
        ]:
            raise Failure("numerics", f"NaN {' and '.join(broken)} in {ours.variant}")
        reference = self._sketch(plain, SketchPlan(found.step))
        standard = agreement.against_fp32(
            (own if point.dtype == AS_IS else point.dtype) or AS_IS, False
        )
        if ours.variant != ours.variant.plain:
            standard = standard._replace(subject=f"{ours.variant} differs from the plain script")
        noisy = SketchPlan(found.step, standard.rounding)
        standard.require(
            _errors(found, reference), lambda: _errors(self._sketch(plain, noisy), reference)
        )

    def _sketch(self, point: Point, plan: SketchPlan) -> SketchedStep:
        launch = replace(self._script.at(point, 1), seeds=[self._seed] * 2, sketch=plan, options={})
        self._runs.start(launch)
        return self._runs.call(LoopSession.sketch, self._survey.counting(point.batch_size))


def _errors(found: SketchedStep, reference: SketchedStep) -> agreement.Errors:
    shared = {
        name: reference.values[name] for name in found.values.keys() & reference.values.keys()
    }
    return agreement.relative_errors(dict(found.values), dict(shared))
