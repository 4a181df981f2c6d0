"""The bench where the loop is batchfit's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from batchfit._descriptor.spec import Spec
from batchfit._process.benches import step_changes
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.generating import GenerationPart
from batchfit._process.benches.step_trainer import TrainerPart
from batchfit._process.benches.step_training import StepTraining
from batchfit._process.clock import JobClock
from batchfit._process.host import available_memory
from batchfit._process.launcher import Launcher
from batchfit._process.timeouts import timeout
from batchfit._records.recommendation import Recommendation
from batchfit._records.same_result import TrainingTest
from batchfit._records.trial import Purpose, Trial
from batchfit._search.bench import Point, Recipe, RunToEnd
from batchfit._search.variant_history import ISOLATED, LONG
from batchfit._units import MIB
from batchfit_probe.numerics.agreement import has_reference
from batchfit_probe.protocol.messages import (
    KILLED,
    POSSIBLY_OOM,
    Block,
    DataInfo,
    Failure,
    Feed,
    LoaderSettings,
    Note,
    WarmUp,
)
from batchfit_probe.serving.step_session import StepSession

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Memory that outlives a trial would count against the next, so beyond this the probe is replaced.
# A GPU is allowed more, because each new shape loads kernels that any process would hold.
_HOST_RESIDUE, _GPU_RESIDUE = 48 * MIB, 192 * MIB
# A GPU that was left idle this long has lowered its clock, and needs so much work to raise it.
_IDLE_SECONDS, _RAMP_SECONDS = 0.5, 0.3
# A comparison with fp32 on this many samples says as much as one on the whole batch.
_ENOUGH_SAMPLES = 8
# Forks share the layout of their heap, which moves their speed alike, so repeats would not show it.
_UNFORKED = ("confirm", "repeat")


class StepBench(DeviceBench):
    """Runs trials in a probe, which it keeps for the next trial while that is safe."""

    def __init__(
        self, launcher: Launcher, kind: str, clock: JobClock, allowed: list[str] | None = None
    ) -> None:
        super().__init__(launcher, kind, clock, allowed)
        self.generator = GenerationPart(self)
        self._training = StepTraining(self, self.begin)
        # Set where the user brings a whole training.
        self._whole: TrainerPart | None = None
        self._own_rate: float | None = None
        self._is_warm = False
        self._residues: dict[str, int] = {}
        # The dtype in which the running probe's model was described.
        self._described: str | None = None
        self._last_block_ended = -math.inf

    def load(self) -> DataInfo:
        self._load()
        assert self.data is not None
        settings = self.session.call(StepSession.trainer_settings)
        self._whole = TrainerPart(self, self.begin, settings) if settings else None
        own = replace(self.abilities, times_calls=True, checks_numerics=True, explains=True)
        own = replace(own, runs_to_end=bool(settings))
        self.abilities = self.generator.adapted(replace(own, times_loader=bool(self.data.loader)))
        return self.data

    def recipe(self, spec: Spec) -> Recipe:
        assert self.data is not None
        count, effective = spec.baseline.accumulation_steps, spec.limits.effective_batch_size
        why = None if self.data.can_train else "only PyTorch and Keras can test how it learns"
        recipe = Recipe(count or 1, bool(count or effective), why)
        return self._whole.amended_recipe(recipe) if self._whole else recipe

    def test_training(
        self, point: Point, learning_rate: float | None, test: TrainingTest
    ) -> Iterator[TrainingTest]:
        size, accumulation = point.batch_size, test.accumulation_steps
        counts = self._whole.counts(size, accumulation) if self._whole else {}
        for so_far in self._training.test(point, learning_rate, test, counts):
            self._own_rate = so_far.own_learning_rate
            yield so_far

    def run_to_end(
        self, point: Point, accumulation: int, learning_rate: float | None, seconds: float
    ) -> RunToEnd:
        """The rate changes neither a trainer's time nor its memory."""
        assert self._whole is not None
        return self._whole.run_to_end(point, accumulation, seconds)

    def recall(self, earlier: Sequence[Trial]) -> None:
        tests = (trial.training_test for trial in earlier if trial.training_test)
        self._own_rate = next(filter(None, (test.own_learning_rate for test in tests)), None)

    def amended(self, best: Recommendation) -> Recommendation:
        assert self.data is not None
        stated, part = self.job["baseline"], self._whole
        own = step_changes.OwnValues(
            stated["batch_size"] or self.data.batch_size,
            stated["accumulation_steps"] or (part and part.settings.accumulation) or 1,
            best.baseline.dtype if best.baseline else stated["dtype"] or best.dtype,
            self._own_rate,
        )
        if part:
            best = part.with_eval_batch_size(best)
            return best._replace(changes=step_changes.of_trainer(best, own, part))
        return best._replace(changes=step_changes.of_model(best, own)) if best.same_result else best

    @property
    def point(self) -> Point | None:
        """The point that the running probe has warmed up."""
        return self.trial_point if self._is_warm and self.session.is_running else None

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        self._purpose = purpose
        if purpose in ISOLATED:
            # An allocator that has seen a larger batch would flatter it.
            self.close()
        try:
            result = self._warm_up(point, accumulation, fresh=purpose in _UNFORKED)
        except Failure:
            # A file that was saved half-edited is no limit of the batch size.
            self.code.require_unchanged()
            raise
        self._is_metered = purpose in LONG or self.meters_every_trial
        if self.job["world_size"] > 1:
            self._gathered_bytes = self.session.call(StepSession.gathered_bytes)
        if self._described != point.dtype or purpose == "confirm":
            self._describe(is_final=purpose == "confirm")
            self._described = point.dtype
        if self.device.shares_host_memory:
            self.session.watchdog.read_workers()
        peak = self.total_memory(result.peak_memory_bytes)
        return replace(result, peak_memory_bytes=peak, code_digest=self.code.digest)

    def run(self, steps: int) -> Block:
        was_idle = self.elapsed() - self._last_block_ended > _IDLE_SECONDS
        block = self._run(steps)
        seconds = block.wall_seconds
        if was_idle and self.device.kind != "cpu" and seconds < _RAMP_SECONDS:
            self._run(math.ceil(block.steps * (_RAMP_SECONDS / seconds - 1)))
            block = self._run(steps)
        self._last_block_ended = self.elapsed()
        return self._with_host_speed(block)

    def _run(self, steps: int) -> Block:
        assert self.trial_point is not None
        with (
            self.session.watching(timeout(self.timeouts.steps(self.trial_point, steps))),
            self.session.watching(self.meter.restart() if self._is_metered else lambda: None),
        ):
            block = self.session.call(StepSession.run, steps)
        self.timeouts.step_seconds[self.trial_point] = (block.wall_seconds) / block.steps
        block = self.with_total_memory(block)
        # The counters would show the shortcut, not the call that it stands for.
        return self.meter.added_to(block) if self._is_metered and not block.spent_seconds else block

    def calls(self, count: int) -> list[float]:
        assert self.trial_point is not None
        allowed = self.timeouts.calls(self.trial_point, count)
        with self.session.watching(timeout(allowed)):
            seconds = self.session.call(StepSession.calls, count, available_memory())
        self.timeouts.call_seconds[self.trial_point] = max(seconds)
        return seconds

    def feed(self, settings: LoaderSettings | None, seconds: float) -> Feed:
        """Steps from the user's loader, as given or with these settings."""
        self.session.watchdog.begin_trial()
        try:
            with self.session.watching(self.meter.restart()):
                return self.meter.added_to(self.session.call(StepSession.feed, settings, seconds))
        except Failure as failure:
            # Those who time the loader go on without it, so the user must hear of it here.
            if failure.status == "error":
                cause = f"Your loader failed while it was timed: {failure.message.rstrip('.')}."
                effect = "Fix that and tune again: the bottleneck and the advice may be wrong."
                self.notes.append(Note("loader_failed", f"{cause} {effect}"))
            raise

    def ask(
        self, op: Callable[Concatenate[StepSession, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        """One of the measurements that explain an answer."""
        if not self.session.is_running:
            self.begin(self.trial_point)
        self._is_warm &= op is not StepSession.matmul_flops  # it releases the batch
        return self.session.call(op, *args, **keys)

    def loader_fitted(self, target: float) -> bool:
        """Whether the latest loader kept within `target`, or for a GPU, half the host's memory."""
        if self.device.shares_host_memory:
            return (self.total_memory(0) or 0) <= target
        return self.session.watchdog.least_available > self.session.watchdog.available_at_start / 2

    def on_cpu(self, seconds: float) -> StepBench:
        """A bench for the same job on the CPU, which takes this one's place for so long."""
        self.close()
        clock = JobClock(seconds, self.clock.is_cancelled)
        other = StepBench(self.session.launcher, "cpu", clock, self._allowed)
        other.data = self.data
        return other

    def check(self, point: Point, reference_size: int) -> None:
        job = self.job
        is_compared = has_reference(point.dtype, job["compile"]) or job["runtime"] != "native"
        is_compared |= bool(point.options)
        if self.device.kind == "cpu" and not is_compared:
            return  # nothing to compare with, and every trial checks finiteness
        # The reference needs more memory than the run it checks, so it may have to shrink.
        most = max(reference_size, _ENOUGH_SAMPLES)
        smaller = [size for size in (reference_size // 4, 2) if 2 <= size < reference_size]
        low, step = job["limits"]["min_batch_size"], job["limits"]["multiple_of"]
        allowed = (
            math.ceil(max(size, low) / step) * step for size in (most, reference_size, *smaller)
        )
        for size in dict.fromkeys((*(min(size, point.batch_size) for size in allowed), None)):
            self.begin(point)
            try:
                with self.session.watching(timeout(4 * self.timeouts.first_step(point))):
                    self.notes += self.session.call(
                        StepSession.check, *point[:2], size, dict(point.options)
                    )
            except Failure as failure:
                if failure.status in ("numerics", "timeout", KILLED):
                    raise
                if failure.status in ("oom", "over_budget", POSSIBLY_OOM):
                    continue
                self.notes.append(_partial(f"could not be checked ({failure.message[:200]})"))
                return
            if is_compared and (size or 0) < min(point.batch_size, _ENOUGH_SAMPLES):
                extent = f"on {size} samples only" if size else "on no samples"
                finding = f"are finite, and were compared with fp32 {extent}, as more did not fit"
                self.notes.append(_partial(finding))
            self.close()
            return
        self.notes.append(_partial("could not be checked within the memory budget"))

    def _warm_up(self, point: Point, accumulation: int, fresh: bool) -> WarmUp:
        self.begin(point, fresh)
        start, (size, dtype, options) = self.elapsed(), point
        with self.session.watching(timeout(self.timeouts.first_step(point))):
            result = self.session.call(
                StepSession.warm_up, size, dtype, accumulation, dict(options)
            )
        self.timeouts.step_seconds.setdefault(point, result.first_step_seconds)
        self.timeouts.warm_up_seconds[point], self._is_warm = self.elapsed() - start, True
        return result

    def begin(self, point: Point | None, fresh: bool = False) -> None:
        """Has a probe ready for this point, with nothing left of the last."""
        if point and self.session.options != dict(point.options):
            # Threads and the compiler leave their mark on a process.
            self.close()
            self.session.options = dict(point.options)
        if not self.session.is_running or (
            self.trial_point and self._has_residue(self.trial_point)
        ):
            self.code.require_unchanged()
            start, self._described = self.elapsed(), None
            self.session.start(fresh)
            self._load()
            self.startup_seconds = self.elapsed() - start
        self.trial_point, self._is_warm = point, False
        self.set_cap()
        self.session.watchdog.begin_trial()

    def _load(self) -> None:
        self.set_cap()
        self.data = self.session.call(StepSession.load, self.job, self._allowed, self.data)

    def _has_residue(self, ended: Point) -> bool:
        try:
            with self.session.watching(timeout(self.timeouts.steps(ended, 1))):
                residue = self.session.call(StepSession.release)
        except Failure:
            return True
        if residue is None:
            return False
        least = self._residues[ended.dtype] = min(residue, self._residues.get(ended.dtype, residue))
        return residue - least > (_HOST_RESIDUE if self.device.kind == "cpu" else _GPU_RESIDUE)

    def _describe(self, is_final: bool) -> None:
        """The report shows the model of the confirmation, or else of the first trial."""
        self.code.note(found := self.session.call(StepSession.describe))
        model = found if is_final or not self.model else self.model
        self.model = replace(self.code.described(model), trainable_bytes=found.trainable_bytes)


def _partial(finding: str) -> Note:
    return Note(
        "numerics_partial",
        f"The results {finding}. Compare a short run's loss with fp32 before relying on them.",
    )
