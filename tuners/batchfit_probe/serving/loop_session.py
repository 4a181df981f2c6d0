"""The operations where the loop is the user's own, and is only watched."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from batchfit_probe import registry
from batchfit_probe.fast_forward.agreeing import Agreement
from batchfit_probe.fast_forward.messages import OUT_OF_TIME, RunSummary
from batchfit_probe.fast_forward.run import FastForward
from batchfit_probe.guard import marks
from batchfit_probe.guard.mirror_view import placed_argument
from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.interfaces import Framework
from batchfit_probe.loops import goals
from batchfit_probe.loops.blocks import Blocks
from batchfit_probe.loops.counting import FEW_BATCHES, Counting
from batchfit_probe.loops.cutting import LoopStep, input_shapes
from batchfit_probe.loops.events import Event
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.outline import OutlineRecorder
from batchfit_probe.loops.sketching import SketchedStep, StepSketch
from batchfit_probe.loops.switching import Switch
from batchfit_probe.loops.timer import Timer, Totals
from batchfit_probe.loops.watcher import Listener, Watcher
from batchfit_probe.options.base import Loader
from batchfit_probe.protocol.messages import Block, Failure, ModelInfo, Note, WarmUp, refusal
from batchfit_probe.protocol.race_messages import FirstLoss, OwnOptimizer, Trained
from batchfit_probe.ranks.launching import start_ranks
from batchfit_probe.ranks.leading import Leader
from batchfit_probe.ranks.messages import Order
from batchfit_probe.ranks.spawning import Spawning
from batchfit_probe.scripts import effects, flags, terminal
from batchfit_probe.scripts.messages import (
    ENDED_EARLY,
    ONLY_INFERS,
    TOO_SLOW,
    FirstSteps,
    Flag,
    Launch,
    Observed,
    Started,
)
from batchfit_probe.scripts.parsers import watch_parsers
from batchfit_probe.scripts.program import Program, patch_files
from batchfit_probe.scripts.source import Script
from batchfit_probe.scripts.structured_parsers import watch_structured_parsers
from batchfit_probe.scripts.variables import LateVariables
from batchfit_probe.scripts.workers import why_workers_cannot_start
from batchfit_probe.serving.device_session import DeviceSession
from batchfit_probe.serving.script_thread import ScriptThread
from batchfit_probe.serving.watched_options import WatchedOptions
from batchfit_probe.serving.watched_training import WatchedTraining

# A gradient scaler skips fewer.
_MOST_SKETCHED_STEPS = 100


class LoopSession(DeviceSession):
    """One start of a script, which waits inside its loop between requests."""

    _launch: Launch
    _watcher: Watcher
    _timer: Timer
    _training: WatchedTraining
    _leader: Leader
    # The largest step of the warm-up.
    _full: LoopStep

    def __init__(self, framework: Framework, script: Script, plan: GuardPlan) -> None:
        super().__init__(framework)
        self._script, self._plan = script, plan
        self._thread = ScriptThread(lambda: marks.mark(plan, marks.LOADED))
        self._flags: list[Flag] = []
        self._wants_flags = False
        self._dtype: str | None = None
        self._variables: LateVariables | None = None
        self._fast_forward: FastForward | None = None
        self._pretended_ranks: int | None = None

    def main(self) -> NoReturn:
        """The main thread's part."""
        self._thread.main(self._run_script)

    def start(self, launch: Launch) -> Started:
        """With `reads_flags`, runs the script until its parser has shown them."""
        self._launch, self._wants_flags = launch, launch.reads_flags
        name = self._framework.runtime().framework
        if not (kind := registry.backends()[name].watcher):
            fix = "name the model instead, as python:FILE:FACTORY"
            raise refusal("unsupported", f"a script must use PyTorch or Keras, not {name}; {fix}")
        listener = Listener(self._record, self._thread.raised, self._thread.end, self._begin)
        self._watcher = watcher = registry.resolve(kind)(self._device, listener)
        watcher.trains, watcher.clock.is_exact = launch.trains, launch.is_brief
        if launch.seeds:
            watcher.losses = Losses(*launch.seeds)
            self._training = WatchedTraining(watcher, watcher.losses, self._run_until)
        watcher.sketch = launch.sketch and StepSketch(launch.sketch)
        watcher.forbid_workers_on_streams(launch.options.get("workers") or None)
        self._timer = Timer(self._device, watcher.clock, launch.trains, self._pause_in_loop)
        self._leader = Leader(watcher, self._order(name), self._thread.interrupt)
        self._timer.on_going = lambda ends: self._leader.let_run(
            ends, not self._timer.counting.updates_by_hand
        )
        self._blocks = Blocks(watcher, self._run_until)
        self._options = WatchedOptions(launch.options, name)
        if not launch.reads_flags:
            return Started([], [])
        watcher.outline = OutlineRecorder()
        self._resume()
        return Started(self._flags, self._program.files())

    def first_steps(self, counting: Counting, patience: float | None) -> FirstSteps:
        """Run until the optimizers' state exists and the loader has no head start. Gives up on a
        batch or an update that takes `patience` seconds."""
        timer, watcher = self._timer, self._watcher
        timer.expect(counting)
        self._blocks.begin_trial()

        def check() -> None:
            if patience and timer.waiting_seconds() > patience:
                raise Failure("timeout", f"a step takes over {patience:.3g} s", TOO_SLOW)

        totals = self._run_until(goals.warm(timer, watcher.shapes), check if patience else None)
        self._require_steps(totals)
        self._require_finite()
        position = timer.latest.counting.position or 0
        timer.counting = replace(timer.counting, position=position)
        # The latest of equals, since the first may be mixed up with a trial call of the model.
        steps = reversed(timer.latest.steps)
        self._full = full = max(steps, key=lambda step: step.samples / step.batches)
        modules = {call.module for call in full.calls}
        watcher.require_device(modules)
        self._dtype = watcher.precision(modules)
        first, shapes = timer.history[0], list(map(list, input_shapes(full)))
        is_alone = not (self._thread.has_ended or self._pretended_ranks or self._leader.size > 1)
        return FirstSteps(
            WarmUp(first.seconds / first.batches, self._leader.peak_bytes()),
            trains=bool(timer.trains),
            has_idle_optimizer=bool(timer.optimizers and not timer.updates),
            lengths=full.batch.lengths,
            totals=max(step.batch.totals for step in timer.latest.steps),
            tokens=max(step.batch.tokens for step in timer.latest.steps),
            position=position,
            is_ragged=bool(full.epoch and full.epoch.is_ragged),
            batches_per_update=max(step.batches_per_update for step in timer.latest.steps),
            dtype=self._dtype,
            dataset_size=full.epoch and full.epoch.samples,
            drops_last=bool(full.epoch and full.epoch.drops_last),
            options=self._options.in_effect(watcher.models(), self._loader()),
            can_switch=bool(full.epoch and is_alone and watcher.can_switch(full.epoch)),
            rates=watcher.first_rates,
            parameters=watcher.describe(bool(timer.trains), shapes).parameters,
            shapes=shapes,
            ranks=self._leader.size,
            pretended_ranks=self._pretended_ranks,
        )

    def switch(self, switch: Switch) -> None:
        """Goes on with another setting, as if from a new start: `first_steps` comes next."""
        before = self._timer
        self._watcher.switch(switch)
        self._timer = self._new_timer(before)
        # The program may have read a batch ahead.
        self._run_until(goals.samples(0))
        self._timer = self._new_timer(before)
        self._watcher.shapes.reset_peak()
        self._launch = replace(self._launch, checks_loss=False)

    def observe(self, seconds: float) -> Observed:
        """Watch for long enough to see the work that comes every few steps, if this allows it."""
        timer = self._timer
        if goals.can_survey(timer, seconds):
            self._run_until(goals.survey(timer, seconds))
        epoch = self._full.epoch
        is_short = epoch.batches <= FEW_BATCHES if epoch and epoch.batches else None
        loader, why_no_workers = (epoch and self._watcher.dataset_of(epoch)) or (None, None)
        assert self._watcher.outline is not None
        return Observed(
            timer.latest.counting.recurring,
            timer.period(),
            is_short,
            self._thread.has_ended,
            self._program.files(),
            self._watcher.outline.outline(self._program.name_of, loader),
            self._loader() if loader else None,
            why_no_workers or why_workers_cannot_start(self._script, self._loader()),
            self._variables.visible_gpus if self._variables else None,
        )

    def run(self, steps: int) -> Block:
        """Whole updates that hold at least `steps` full batches; fewer once the script ends."""
        totals = self._blocks.run(self._timer, self._full, steps)
        is_exact = self._launch.is_brief or self._device.info.kind == "cpu"
        if self._thread.has_ended and not is_exact:
            totals = Totals()
        self._require_finite()
        block = Block(
            totals.batches,
            totals.samples,
            totals.seconds,
            self._watcher.peak_bytes(),
            self._device.held_bytes(),
            cpu_seconds=totals.cpu_seconds,
            ended=totals.ended or time.monotonic(),
            wait_seconds=totals.waited or None,
            left_out_seconds=dict(totals.left_out),
        )
        return self._leader.added_to(block)

    def thaw_heap(self) -> None:
        """A probe's garbage collections skip what it imported. A real run's do not, which can cost
        a quarter of the time where each sample is a Python object."""
        if gc.get_freeze_count():
            gc.unfreeze()
            with self._watcher.clock.stopped():
                gc.collect()

    def run_to_end(self, counting: Counting, seconds: float) -> RunSummary:
        """For a launch with `fast_forward`. Only a lack of memory is a failure."""
        deadline, obstacle = time.monotonic() + seconds, None

        def check() -> None:
            if time.monotonic() > deadline:
                raise Failure("timeout", f"{OUT_OF_TIME} in {seconds:.0f} s")

        try:
            self._resume(check)
            self._leader.pause(has_ended=True)
        except Failure as failure:
            if failure.status not in ("error", "unsupported", "timeout") or not self._fast_forward:
                raise
            cause = failure.message.partition("\n")[0]
            is_late = failure.status == "timeout"
            obstacle = cause if is_late else f"it failed when steps were skipped ({cause})"
        assert self._fast_forward is not None
        return self._leader.added_to_run(self._fast_forward.summary(counting, obstacle))

    def exit(self) -> None:
        """After `run_to_end` has reached the end. The probe's death is the only reply."""
        self._thread.let_exit()

    def epoch_samples(self) -> int | None:
        return self._timer.epoch_samples

    def own_optimizer(self) -> OwnOptimizer:
        return self._training.own_optimizer()

    def first_loss(self, samples: int, counting: Counting) -> FirstLoss:
        """For a launch with `seeds`. Training begins after these samples."""
        self._timer.expect(counting)
        return self._training.first_loss(samples)

    def sketch(self, counting: Counting) -> SketchedStep:
        """For a launch with `sketch`."""
        sketch = self._watcher.sketch
        assert sketch is not None
        self._timer.expect(counting)
        for _ in range(_MOST_SKETCHED_STEPS):
            totals = self._run_until(goals.samples(0))
            if sketch.result:
                return sketch.result
            self._require_steps(totals)
        raise Failure("unsupported", "the results of its steps cannot be seen, and so not checked")

    def train_for(self, samples: int) -> tuple[int, float] | None:
        """The samples that it were, and their mean loss. None once the script has ended."""
        trained = self._training.until(goals.samples(samples))
        return trained and (trained[0].samples, trained[1])

    def train_on(self, seconds: float) -> Trained | None:
        """The same for whole updates that take this long."""
        if not (trained := self._training.until(goals.lasting(seconds))):
            return None
        totals, loss = trained
        return Trained(totals.steps, totals.seconds, loss, None, self._watcher.peak_bytes())

    def loss_at_size(self, size: int, samples: int) -> float | None:
        """At the weights as they are now, with the loader's batches split into ones of this size.
        None if they cannot be."""
        return self._training.loss_at_size(size, samples)

    def describe(self) -> ModelInfo:
        """The tuner adds the files' digests, since only it sees the originals."""
        shapes = list(map(list, input_shapes(self._full)))
        return replace(
            self._watcher.describe(bool(self._timer.trains), shapes),
            files=dict.fromkeys(self._program.files(), ""),
            rewritten=self._program.rewritten(),
            packages=self._program.packages(),
            package_folders=self._program.package_folders(),
            own_dtype=self._dtype,
        )

    def remarks(self) -> list[Note]:
        full = self._full
        steps = self._timer.history[1:]
        alike = (s for s in steps if s.samples * full.batches == full.samples * s.batches)
        is_ragged = full.epoch and full.epoch.is_ragged
        if not is_ragged and all(input_shapes(step) == input_shapes(full) for step in alike):
            return []
        cause = "The script's batches vary in shape, and memory was measured on the first few."
        return [
            Note("partial_scan", f"{cause} A later one may need more; raise `limits.headroom`.")
        ]

    def _record(self, event: Event) -> None:
        self._watcher.shapes.record(event)
        self._leader.record(event)
        (self._fast_forward or self._timer).record(event)

    def _new_timer(self, before: Timer) -> Timer:
        timer = Timer(self._device, self._watcher.clock, before.trains, self._pause_in_loop)
        timer.optimizers, timer.updates = before.optimizers, before.updates
        timer.counting = Counting(
            trains=bool(before.trains), updates_by_hand=before.counting.updates_by_hand
        )
        return timer

    def _loader(self) -> Loader | None:
        if (epoch := self._full.epoch) is None:
            return None
        steps = self._timer.history[1:] or self._timer.history
        waiting = sum(step.waited for step in steps) / sum(step.seconds for step in steps)
        prefetch_factor = epoch.read_ahead // max(1, epoch.workers)
        return Loader(epoch.workers, prefetch_factor, epoch.pins_memory, waiting)

    def _run_until(self, goal: goals.Goal, check: Callable[[], None] | None = None) -> Totals:
        if self._thread.has_ended:
            return Totals()
        self._timer.missing = goal
        self._resume(check)
        if self._thread.has_ended:
            self._timer.finish()
        self._leader.pause(self._thread.has_ended)
        return self._timer.totals

    def _resume(self, check: Callable[[], None] | None = None) -> None:
        try:
            self._thread.resume(check)
        except Failure as failure:
            raise self._leader.cause_of(failure) from None

    def _order(self, framework: str) -> Order:
        script, plan, launch = self._script, self._plan, self._launch
        device = self._device.info.kind, self._cap
        argv = [placed_argument(plan, word) for word in launch.argv]
        # The patched files are in place before another rank starts.
        launch = replace(launch, files={})
        return Order(0, framework, *device, script.target, str(script.root), plan, launch, argv)

    def _run_script(self) -> None:
        terminal.provide()
        patch_files(self._plan.place(self._script.root), self._launch.files)
        gpus = None if self._device.info.kind == "cpu" else type(self._device).count()
        argv, self._pretended_ranks = start_ranks(self._leader, gpus)
        effects.keep_processes_together(self._thread.end)
        Spawning(self._leader, gpus, self._thread.end)
        if self._wants_flags and not self._script.is_notebook:
            watch_parsers(self._parsed)
            watch_structured_parsers(self._parsed)
        self._watcher.install()
        if losses := self._watcher.losses:
            self._watcher.seed(losses.seed)
        if plan := self._launch.fast_forward:
            self._watcher.clock.is_exact = True
            self._fast_forward = FastForward(self._watcher, plan, Agreement(self._leader.tell))
        rewrite = self._fast_forward.rewrite if self._fast_forward else None
        self._program = Program(self._script, self._plan.place, rewrite, self._plan.is_enforced)
        if self._launch.reads_flags:
            self._variables = LateVariables(self._device.info.kind, self._thread.end)
        try:
            self._program.run(argv, self._thread.raised)
        finally:
            if self._variables:
                self._variables.require_in_time()

    def _pause_in_loop(self) -> None:
        with self._watcher.holding_workers():
            self._thread.pause()

    def _parsed(self, found: list[Flag]) -> None:
        if not self._wants_flags:
            return
        self._flags += [flag for flag in found if all(flag.names != f.names for f in self._flags)]
        names = {name for flag in found for name in flag.names}
        if flags.batch_like(found) or names.intersection(self._launch.named_flags):
            self._wants_flags = False
            self._thread.pause()

    def _begin(self) -> None:
        marks.mark(self._plan, marks.LOADED)
        if self._variables:
            self._variables.require_in_time()
        self._watcher.reseed()
        if self._wants_flags:
            self._wants_flags = False
            self._thread.pause()
        self._timer.note_progress()

    def _require_finite(self) -> None:
        if self._launch.checks_loss and not self._watcher.has_finite_loss():
            raise Failure("numerics", "the loss is not a number")

    def _require_steps(self, totals: Totals) -> None:
        timer, has_run_model = self._timer, self._watcher.has_run_model
        if timer.latest.is_uncountable:
            cause = "the script's steps use no loader, and pass no tensor to a model or layer"
            raise refusal("no_steps", f"{cause}, so its samples cannot be counted")
        if goals.always_overflows(timer):
            raise Failure("numerics", "the gradients overflow in every step")
        if not self._thread.has_ended:
            return
        if totals.batches:
            count = "1 batch" if totals.batches == 1 else f"{totals.batches} batches"
            raise Failure("unsupported", f"the script ends after {count}", ENDED_EARLY)
        if timer.backward_passes:
            raise Failure("unsupported", "the script ends before its first update", ENDED_EARLY)
        if has_run_model and timer.trains:
            raise refusal(ONLY_INFERS, "the script ran its model, but never trained it")
        if has_run_model:
            raise Failure("unsupported", "the script ends within a batch", ENDED_EARLY)
        raise refusal("no_steps", "the script ended without running a model in its own process")
