"""The operations where the loop is the user's own, and is only watched."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from batchfit_probe.fast_forward.messages import OBSTACLES, RunSummary, out_of_time
from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.interfaces import Framework
from batchfit_probe.loops import goals
from batchfit_probe.loops.blocks import Blocks
from batchfit_probe.loops.counting import FEW_BATCHES, Counting
from batchfit_probe.loops.cutting import LoopStep, input_shapes
from batchfit_probe.loops.sketching import SketchedStep
from batchfit_probe.loops.switching import Switch
from batchfit_probe.loops.timer import Timer, Totals
from batchfit_probe.loops.watcher import Watcher
from batchfit_probe.options.base import Loader
from batchfit_probe.protocol.messages import Block, Failure, ModelInfo, Note, WarmUp, refusal
from batchfit_probe.protocol.race_messages import FirstLoss, OwnOptimizer, Trained
from batchfit_probe.ranks.leading import Leader
from batchfit_probe.scripts.messages import (
    ENDED_EARLY,
    ONLY_INFERS,
    TOO_SLOW,
    FirstSteps,
    Launch,
    Observed,
    Started,
)
from batchfit_probe.scripts.source import Script
from batchfit_probe.scripts.workers import why_workers_cannot_start
from batchfit_probe.serving.device_session import DeviceSession
from batchfit_probe.serving.watched_options import WatchedOptions
from batchfit_probe.serving.watched_script import WatchedScript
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
        self._script, self._running = script, WatchedScript(script, plan)
        self._thread = self._running.thread
        self._dtype: str | None = None

    def main(self) -> NoReturn:
        """The main thread's part."""
        self._running.main()

    def start(self, launch: Launch) -> Started:
        """With `reads_flags`, runs the script until its parser has shown them."""
        self._launch, running, name = launch, self._running, self._framework.runtime().framework
        # A switch replaces the timer.
        running.prepare(
            launch,
            name,
            self._device,
            self._cap,
            on_begin=lambda: self._timer.note_progress(),
            on_event=lambda event: self._timer.record(event),
        )
        watcher, self._watcher, self._leader = running.watcher, running.watcher, running.leader
        if watcher.losses:
            self._training = WatchedTraining(watcher, watcher.losses, self._run_until)
        self._timer = Timer(self._device, watcher.clock, launch.trains, running.pause_in_loop)
        self._timer.on_going = lambda ends: self._leader.let_run(
            ends, not self._timer.counting.updates_by_hand
        )
        self._blocks = Blocks(watcher, self._run_until)
        self._options = WatchedOptions(launch.options, name)
        if not launch.reads_flags:
            return Started([], [])
        running.resume()
        return Started(running.flags, running.program.files())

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
        is_alone = not (
            self._thread.has_ended or self._running.pretended_ranks or self._leader.size > 1
        )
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
            pretended_ranks=self._running.pretended_ranks,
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
            self._running.program.files(),
            self._watcher.outline.outline(self._running.program.name_of, loader),
            self._loader() if loader else None,
            why_no_workers or why_workers_cannot_start(self._script, self._loader()),
            self._running.variables.visible_gpus if self._running.variables else None,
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
                raise out_of_time(seconds)

        try:
            self._running.resume(check)
            self._leader.pause(has_ended=True)
        except Failure as failure:
            if failure.status not in OBSTACLES or not self._running.fast_forward:
                raise
            obstacle = failure
        assert self._running.fast_forward is not None
        return self._leader.added_to_run(self._running.fast_forward.summary(counting, obstacle))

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
            files=dict.fromkeys(self._running.program.files(), ""),
            rewritten=self._running.program.rewritten(),
            packages=self._running.program.packages(),
            package_folders=self._running.program.package_folders(),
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

    def _new_timer(self, before: Timer) -> Timer:
        timer = Timer(self._device, self._watcher.clock, before.trains, self._running.pause_in_loop)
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
        self._running.resume(check)
        if self._thread.has_ended:
            self._timer.finish()
        self._leader.pause(self._thread.has_ended)
        return self._timer.totals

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
