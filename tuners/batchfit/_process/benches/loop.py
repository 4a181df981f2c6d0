"""The bench where the loop is the user's own: it starts the script, and watches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process.benches import size_meaning
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.running_script import RunningScript, Start
from batchfit._process.benches.script_answer import ScriptAnswer, gpu_mask
from batchfit._process.benches.script_dtypes import ScriptDtypes
from batchfit._process.benches.script_gpus import require_one_gpu
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_numerics import ScriptNumerics
from batchfit._process.benches.script_options import ScriptOptions, with_fastest_loader
from batchfit._process.benches.script_ranks import ScriptRanks
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.script_starts import ScriptStarts, too_short
from batchfit._process.benches.script_survey import ScriptSurvey
from batchfit._process.benches.script_to_end import ScriptToEnd
from batchfit._process.benches.script_training import ScriptTraining
from batchfit._process.clock import JobClock
from batchfit._process.host import available_memory
from batchfit._process.launcher import Launcher
from batchfit._process.settings.base import ACCUMULATION, AS_IS, DTYPE, SIZE
from batchfit._process.settings.script_refusals import missing
from batchfit._process.timeouts import timeout
from batchfit._records.recommendation import Recommendation
from batchfit._records.same_result import TrainingTest
from batchfit._records.trial import Purpose, Trial
from batchfit._search.bench import Exhausted, Point, Recipe, RunToEnd, Stop
from batchfit._search.history import LONG, NO_ROOM
from batchfit._search.in_place import disagreement
from batchfit_probe.protocol.messages import Block, DataInfo, Failure, Note, WarmUp, refusal
from batchfit_probe.scripts.messages import FirstSteps
from batchfit_probe.serving.loop_session import LoopSession

# How often one trial starts a script again that has come to its end.
_MAX_RESTARTS = 2
# A size that was too slow is tried again only if smaller ones promise this many steps in time.
_STEPS_OF_A_TRIAL = 12


class LoopBench(DeviceBench):
    """Every start checks that the script really took the size, dtype and accumulation."""

    # Each start runs the whole program anew, and its imports are the slowest part.
    confirms_unforked = False

    # Set by `load`.
    script: ScriptLauncher
    _survey: ScriptSurvey
    _starts: ScriptStarts
    _answer: ScriptAnswer
    _ranks: ScriptRanks

    def __init__(
        self, launcher: Launcher, kind: str, clock: JobClock, allowed: list[str] | None = None
    ) -> None:
        super().__init__(launcher, kind, clock, allowed)
        self.runs = ScriptRuns(self.session, self.set_cap)
        self._accumulation, self._restarts, self._blocks = 1, 0, 0
        self._trials: list[Trial] = []
        # The blocks that the survey has timed for this trial; None where it runs its own.
        self._timed: list[Block] | None = None
        # What the steps showed of an epoch's samples.
        self._epoch_samples: int | None = None
        self._has_loader_size = False

    def load(self) -> DataInfo:
        start = self.elapsed()
        self.script = ScriptLauncher(self.job, self.session.opened.runtime.threads)
        self.script.may_fork = self.session.launcher.forks
        self._survey = survey = ScriptSurvey(self.script, self.runs, self.job, self.with_workers)
        self._running = RunningScript(self.script, self.runs, survey, self.device.kind == "cpu")
        self.dtypes = ScriptDtypes(self.script, survey)
        self._options = ScriptOptions(self.script, survey)
        self._numerics = ScriptNumerics(self.script, self.runs, survey, self.job["seed"])
        self.own, self.counting = survey.own, survey.counting
        self.training = ScriptTraining(self.script, self.runs, self.job["seed"])
        try:
            self.data = survey.run(self.clock.limit, self.varies_rate, self.keeps_result)
        except Stop as stop:
            if stop.reason != "time_limit":
                raise
            cause = f"the script ran no step in the {self.clock.limit:.3g} s that the job had"
            fix = "raise `limits.time`, or set `mode: infer` if it does not train"
            raise self.runs.out_of_time(cause, fix) from None
        self._take_ranks()
        self._to_end = ScriptToEnd(self, self.script, self.runs, survey)
        self._starts = ScriptStarts(self, self.script, self.runs, survey, self._options)
        mask = gpu_mask(self.device.kind, self.session.launcher.environment)
        self._answer = ScriptAnswer(self.script, self.own, self._ranks, mask, self._allowed is None)
        self._note_survey()
        if self.script.trains is False and self.job["mode"] == "train":
            message = "The script trains nothing, so inference was timed."
            self.notes.append(Note("inference", message))
        seconds = (self.elapsed() - start - survey.looked_seconds) / self.runs.starts
        self.abilities = replace(
            self.abilities,
            restart_seconds=self.abilities.restart_seconds + seconds,
            runs_to_end=True,
            checks_numerics=True,
            checking_starts=2,
            switches_in_place=self._running.may_switch,
        )
        if loader := self.own.loader:
            # A worker may come to hold its own copy of all that the script holds.
            room = available_memory() // max(1, self.session.watchdog.own_peak) // self.ranks
            self.loader = loader._replace(room=room)
        return self.data

    def adapted(self, spec: Spec) -> Spec:
        assert self.data is not None
        spec = self._ranks.adapted(spec)
        script, size = self.script, spec.baseline.batch_size or self.data.batch_size
        if spec.objective == "training_time" and not script.trains:
            raise refusal("unsupported", "the script trains nothing; use `objective: throughput`")
        keys: dict[str, object] = {"mode": "train" if script.trains else "infer"}
        if script.takes_whole_updates and spec.baseline.batch_size:
            keys["baseline.batch_size"] = size = max(1, (size or 1) // self.own.accumulation)
        keys |= self.dtypes.keys(spec, self.device, self.searches)
        keys["options"] = self._options.to_try(spec, self.seeks_speed)
        for dtype, cause in self.dtypes.left_out.items():
            self.notes.append(Note("dtype_left_out", f"{dtype} was not tried: {cause}."))
        accumulates = script.is_required(ACCUMULATION) and script.trains
        if accumulates and not spec.limits.effective_batch_size:
            if not size:
                fix = "set `limits.effective_batch_size`"
                raise refusal("no_flag", f"the script's own effective batch is unknown; {fix}")
            keys["limits.effective_batch_size"] = size * self.own.accumulation * spec.world_size
        elif accumulates and ACCUMULATION not in script.settings:
            if (
                spec.limits.effective_batch_size
                != (size or 0) * self.own.accumulation * spec.world_size
            ):
                raise missing(ACCUMULATION, script.program, {})
            keys |= {"limits.min_batch_size": size, "limits.max_batch_size": size}
            keys |= {"limits.multiple_of": 1, "limits.effective_batch_size": None}
        return Spec.load(spec, keys)

    def command(self, point: Point, accumulation: int, rate: float | None = None) -> str:
        return self._answer.command(point, accumulation, rate)

    def recipe(self, spec: Spec) -> Recipe:
        can_accumulate = ACCUMULATION in self.script.settings
        stated = can_accumulate and spec.baseline.accumulation_steps
        return self._ranks.recipe(Recipe(stated or self.own.accumulation, can_accumulate))

    def reserved_bytes(self) -> int | None:
        """A rank's own peak already holds what the ranks exchange."""
        return super().reserved_bytes() if self._ranks.world_size == 1 else None

    def test_training(
        self, point: Point, learning_rate: float | None, test: TrainingTest
    ) -> Iterator[TrainingTest]:
        self.code.require_unchanged()
        counting = self.counting(point.batch_size, test.accumulation_steps)
        own_size = self.job["baseline"]["batch_size"] or self.own.size or point.batch_size
        # A larger batch's last test is the real command, and may go on as its confirmation.
        is_last = bool(test.repeat and point.batch_size != own_size and not test.judging_samples)
        fed = with_fastest_loader(point, self._trials)
        yield from self.training.test(fed, learning_rate, test, counting, own_size)
        if is_last:
            self._running.note(Start(fed, test.accumulation_steps, None, may_confirm=True))
        else:
            self.close()

    def check(self, point: Point, reference_size: int) -> None:
        self.code.require_unchanged()
        with self._starts.blaming_the_size():
            self._numerics.check(point, reference_size)

    def recall(self, earlier: Sequence[Trial]) -> None:
        self._ranks.require_same(earlier)
        self._to_end.recall(earlier)
        self._trials = list(earlier)
        self._running.may_switch &= not disagreement(earlier)

    def hear(self, trial: Trial) -> None:
        self._trials.append(trial)
        self._running.may_switch &= not disagreement(self._trials)

    def run_to_end(
        self, point: Point, accumulation: int, learning_rate: float | None, seconds: float
    ) -> RunToEnd:
        return self._to_end.run(point, accumulation, learning_rate, seconds)

    def amended(self, best: Recommendation) -> Recommendation:
        results = self._options.results(best.option_results, self.job["options"])
        return self._answer.added_to(best)._replace(option_results=results)

    def why_no_workers(self) -> str | None:
        return self._options.left_out.get("workers")

    def epoch_samples(self, dataset_size: int | None) -> int | None:
        """With several loaders, an epoch need not be one pass over the counted one's data."""
        stated = self.job["dataset"]["size"]
        if stated or not dataset_size or not self._has_loader_size:
            return dataset_size
        return self._epoch_samples and self._epoch_samples * self._ranks.world_size

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        self.trial_point, self._accumulation, self._purpose = point, accumulation, purpose
        self._restarts = self._blocks = 0
        self.code.require_unchanged()
        first = self._first_steps(point, accumulation, purpose)
        self._answer.batches_per_update[point.batch_size] = first.batches_per_update
        self._has_loader_size = bool(first.dataset_size)
        self.timeouts.step_seconds.setdefault(point, first.warm_up.first_step_seconds)
        self.timeouts.warm_up_seconds[point] = (
            self.startup_seconds or self.abilities.restart_seconds
        )
        self._is_metered = purpose in LONG or self.meters_every_trial
        if purpose in LONG and self._timed is None:
            self.runs.call(LoopSession.thaw_heap)
        if not (self.is_in_place and self.model):
            self._describe(is_final=purpose == "confirm")
        if self.device.shares_host_memory:
            self.session.watchdog.read_workers()
        peak = self.total_memory(first.warm_up.peak_memory_bytes)
        return replace(first.warm_up, peak_memory_bytes=peak, code_digest=self.code.digest)

    def run(self, steps: int) -> Block:
        assert self.trial_point is not None
        if self._timed is not None:
            if not self._timed:
                raise Exhausted
            return self._timed.pop(0)
        while not (block := self._run(steps)).steps:
            self.script.is_brief = True
            if self._blocks and self._restarts >= (_MAX_RESTARTS if self._is_metered else 0):
                raise Exhausted
            if self._restarts > _MAX_RESTARTS or (self._restarts and not self._blocks):
                raise too_short("the script ends before a step can be timed")
            self._restarts += 1
            self._start(self.trial_point, self._accumulation)
        self._blocks += 1
        if not self.is_in_place:
            self.notes += self.runs.call(LoopSession.remarks) if self._blocks == 1 else []
            self._epoch_samples = self.runs.call(LoopSession.epoch_samples) or self._epoch_samples
        self.timeouts.step_seconds[self.trial_point] = block.seconds / block.steps
        block = self.with_total_memory(self.meter.added_to(block) if self._is_metered else block)
        return self._with_host_speed(block)

    def _run(self, steps: int) -> Block:
        # It may validate between two steps, for however long, so only the job's time bounds it.
        try:
            with self.session.watching(self.meter.restart() if self._is_metered else lambda: None):
                return self.runs.call(LoopSession.run, steps)
        except Failure as failure:
            if not self.is_in_place or failure.status in NO_ROOM:
                raise
        assert self.trial_point is not None
        self._running.give_up()
        self._start(self.trial_point, self._accumulation)
        return self._run(steps)

    def _take_ranks(self) -> None:
        assert self.data is not None
        self._ranks = ranks = ScriptRanks(self.job, self.runs.latest_steps)
        self.ranks, self.data = ranks.count, ranks.data(self.data)
        if self.device.shares_host_memory:
            self._free_memory //= ranks.count
            self.memory_budget = min(self.memory_budget, self._free_memory)
        if ranks.world_size == 1:
            is_chosen = self.job["device"] != "auto"
            require_one_gpu(self.script.program, self.device, self.own.visible_gpus, is_chosen)

    def _note_survey(self) -> None:
        """Its latest start can serve the first trials."""
        own, survey, latest = self.own, self._survey, self.runs.first_steps
        meaning, first = survey.meaning, survey.first
        if not (own.size and meaning and first and latest):
            return
        dtype = (own.dtype or AS_IS) if self.script.is_placeholder(DTYPE) else AS_IS
        is_own = not self._answer.changes(point := Point(own.size, dtype), own.accumulation, None)
        if is_own and latest.batches_per_update == first.batches_per_update:
            point = point if survey.running else point._replace(batch_size=latest.batch_size)
            is_untouched = bool(survey.running)
            self._running.note(Start(point, own.accumulation, latest, is_untouched=is_untouched))
        is_plain = meaning == size_meaning.Meaning(0) and not self.script.takes_whole_updates
        can_switch = is_own and is_plain and first.can_switch and own.loader is not None
        self._running.may_switch = can_switch and self.seeks_speed

    def _first_steps(self, point: Point, accumulation: int, purpose: Purpose) -> FirstSteps:
        """From the running script if it can serve, and else from a new start."""
        survey, self._timed = self._survey, None
        blocks, survey.blocks = survey.blocks, []
        is_own = point.batch_size == self.own.size and not self._answer.changes(
            point, accumulation, None
        )
        if blocks and is_own and survey.first and self.session.is_running and self.seeks_speed:
            self._timed = blocks
            return survey.first
        self._require_time_for(point)
        with self._starts.blaming_the_size():
            if self.session.is_running:
                self.session.set_cap(self.memory_budget)
            first = self._running.as_started(point, accumulation, purpose)
            if first is None:
                self.is_in_place = True
                self.session.watchdog.begin_trial()
                with self.session.watching(timeout(2 * self.timeouts.first_step(point))):
                    first = self._running.switched(point, accumulation, purpose)
            elif first is not survey.first:
                self._starts.require_as_asked(first, point, accumulation)
            if first:
                return first
            start = self.elapsed()
            first = self._start(point, accumulation)
        self.startup_seconds = max(
            0.0, self.elapsed() - start - 2 * first.warm_up.first_step_seconds
        )
        return first

    def _require_time_for(self, point: Point) -> None:
        size = point.batch_size
        if not self.own.is_too_slow or size < (self.own.size or math.inf):
            return
        per_sample = (s / p.batch_size for p, s in self.timeouts.step_seconds.items())
        if _STEPS_OF_A_TRIAL * size * min(per_sample, default=math.inf) > self.clock.remaining():
            raise Failure(
                "timeout", "its steps are too slow for the job's time; raise `limits.time`"
            )

    def _start(self, point: Point, accumulation: int) -> FirstSteps:
        self.is_in_place = False
        with self._starts.blaming_the_size():
            first = self._starts.start(point, accumulation)
        self._running.note(Start(point, accumulation, first, is_untouched=False))
        return first

    def _describe(self, is_final: bool) -> None:
        found = self._ranks.model(self.runs.call(LoopSession.describe))
        if self.model:
            # Only the models that have run are counted, and a longer trial may see more of them.
            found = replace(found, parameters=self.model.parameters)
        self.code.note(found)
        model = found if is_final or not self.model else self.model
        flag = self.script.settings[SIZE].where
        # The start that was described may have been given another dtype.
        dtype = self.own.dtype or model.own_dtype
        self.model = replace(self.code.described(model), batch_flag=flag, own_dtype=dtype)
