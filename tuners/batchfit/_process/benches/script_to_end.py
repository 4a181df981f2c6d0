"""Takes a script to its end, as the answer's command would run it."""

from __future__ import annotations

import ast
import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from batchfit._process.benches import to_end
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.settings.base import AS_IS
from batchfit._process.timeouts import timeout
from batchfit._records.trial import Trial
from batchfit._records.whole_run import WholeRun
from batchfit._search.bench import Point, RunToEnd, Variant
from batchfit_probe.fast_forward.messages import FastForwardPlan, RunSummary
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.loop_session import LoopSession

# Python takes about a second to unload a framework, which matters only to a run shorter than this.
SHORT_RUN_SECONDS = 120
_LONGEST_EXIT_SECONDS = 3
_EARLY_STOPPING = re.compile(r"(?is)early_?stop|patience.*\bbreak\b")


class ScriptToEnd:
    """The first run shows which settings count steps. From then on they follow the batch."""

    def __init__(
        self, bench: DeviceBench, script: ScriptLauncher, runs: ScriptRuns, survey: ScriptSurvey
    ) -> None:
        self._bench, self._script, self._runs, self._survey = bench, script, runs, survey
        self._knows_counts = False
        self._own_limits: dict[str, int] = {}
        self._exit_seconds = 0.0
        # Whether the user's own setting has reached the end.
        self._has_ended = False

    def recall(self, earlier: Sequence[Trial]) -> None:
        if first := next((trial.whole_run for trial in earlier if trial.whole_run), None):
            self._follow_counts(first)
            self._has_ended = "end" in first.covers

    def run(self, point: Point, accumulation: int, rate: float | None, seconds: float) -> RunToEnd:
        bench, own, is_first = self._bench, self._survey.own, not self._knows_counts
        bench.code.require_unchanged()
        if is_first and point.batch_size == own.size:
            accumulation = own.accumulation

        def start(plan: FastForwardPlan, seconds: float) -> RunSummary:
            launch = self._script.as_it_trains(point, accumulation, rate)
            self._runs.start(replace(launch, fast_forward=plan))
            counting = self._survey.counting(point.batch_size, accumulation)
            return self._runs.call(LoopSession.run_to_end, counting, seconds)

        summary = to_end.summary_of(bench, point, seconds, start)
        # A probe that is not forked has made its imports before the script's clock began, too.
        imports = bench.session.launcher.import_seconds or bench.abilities.fresh_start_seconds
        is_changed = point.variant not in (Variant(AS_IS), Variant(own.dtype or AS_IS))
        found, peak = to_end.recorded(bench, summary, imports)
        found = self._with_exit(found, point)._replace(may_stop_early=self._may_stop_early())
        bench.close()
        if found.ending == "failed" and is_changed and self._has_ended:
            raise Failure("unsupported", f"{summary.unreached[0]}, and did not without this change")
        self._has_ended |= is_first and "end" in found.covers
        found = self._with_counts(found, summary)
        if is_first:
            self._follow_counts(found)
        return RunToEnd(found, peak)

    def _may_stop_early(self) -> bool:
        """A run that skips its steps has no real scores to stop on, so only the code can tell."""
        files = self._script.program.files
        texts = [ast.unparse(file.tree) for file in files.python]
        texts += [scalar.path for file in files.all for scalar in file.scalars]
        return any(map(_EARLY_STOPPING.search, texts))

    def _with_exit(self, found: WholeRun, point: Point) -> WholeRun:
        """The exit is timed once, after the first run that is short enough for it to matter."""
        session, batches = self._bench.session, (found.total_samples or 0) / point.batch_size
        batches /= self._bench.ranks
        seconds = found.other_seconds + batches * self._bench.timeouts.step_seconds.get(point, 0)
        if batches and seconds < SHORT_RUN_SECONDS and not self._exit_seconds:
            start = time.monotonic()
            with contextlib.suppress(Failure), session.watching(timeout(_LONGEST_EXIT_SECONDS)):
                session.call(LoopSession.exit)
            self._exit_seconds = time.monotonic() - start
        return found._replace(other_seconds=found.other_seconds + self._exit_seconds)

    def _with_counts(self, found: WholeRun, summary: RunSummary) -> WholeRun:
        if found.bound == "environment_steps" or not self._script.trains:
            return found
        # A run with fewer steps may never get to the interval at which the user's own saves.
        flags = self._script.find_counts(summary.counts, {summary.last_saved_at, *self._own_limits})
        if flags.total and found.bound not in ("epochs", "unknown"):
            found = found._replace(bound="steps_per_epoch" if "epoch" in flags.total else "updates")
        # The flags' values are those of the user's own setting, so only the first run shows them.
        units = {} if self._knows_counts else flags.units
        return found._replace(counts=units, step_limits=flags.limits)

    def _follow_counts(self, first: WholeRun) -> None:
        self._knows_counts, self._own_limits, own = True, first.step_limits, self._survey.own
        if size := self._bench.job["baseline"]["batch_size"] or own.size:
            self._script.follow_counts(first.counts, size, own.accumulation)
