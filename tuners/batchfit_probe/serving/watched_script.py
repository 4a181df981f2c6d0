"""Runs a script in this process, with the hooks that its launch asks for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from batchfit_probe import registry
from batchfit_probe.fast_forward.agreeing import Agreement
from batchfit_probe.fast_forward.run import FastForward
from batchfit_probe.guard import marks
from batchfit_probe.guard.mirror_view import placed_argument
from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.events import Event
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.outline import OutlineRecorder
from batchfit_probe.loops.sketching import StepSketch
from batchfit_probe.loops.watcher import Listener, Watcher
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.ranks.launching import start_ranks
from batchfit_probe.ranks.leading import Leader
from batchfit_probe.ranks.messages import Order
from batchfit_probe.ranks.spawning import Spawning
from batchfit_probe.scripts import effects, flags, terminal
from batchfit_probe.scripts.messages import Flag, Launch
from batchfit_probe.scripts.parsers import watch_parsers
from batchfit_probe.scripts.program import Program, patch_files
from batchfit_probe.scripts.source import Script
from batchfit_probe.scripts.structured_parsers import watch_structured_parsers
from batchfit_probe.scripts.variables import LateVariables
from batchfit_probe.serving.script_thread import ScriptThread


class WatchedScript:
    """It runs on the main thread, and only while the session is in `resume`."""

    # Set by `prepare`.
    watcher: Watcher
    leader: Leader
    # Set once it runs.
    program: Program

    def __init__(self, script: Script, plan: GuardPlan) -> None:
        self._script, self._plan = script, plan
        self.thread = ScriptThread(lambda: marks.mark(plan, marks.LOADED))
        self.flags: list[Flag] = []
        self.variables: LateVariables | None = None
        self.fast_forward: FastForward | None = None
        self.pretended_ranks: int | None = None

    def main(self) -> NoReturn:
        self.thread.main(self._run_script)

    def prepare(
        self,
        launch: Launch,
        framework: str,
        device: Device,
        cap: int | None,
        on_begin: Callable[[], None],
        on_event: Callable[[Event], None],
    ) -> None:
        """`on_event` hears of the steps, unless the launch skips them."""
        if not (kind := registry.backends()[framework].watcher):
            cause = f"a script must use PyTorch or Keras, not {framework}"
            raise refusal("unsupported", f"{cause}; name the model instead, as python:FILE:FACTORY")
        self._launch, self._wants_flags, self._device = launch, launch.reads_flags, device
        self._on_begin, self._on_event = on_begin, on_event
        listener = Listener(self._record, self.thread.raised, self.thread.end, self._begin)
        self.watcher = watcher = registry.resolve(kind)(device, listener)
        watcher.trains, watcher.clock.is_exact = launch.trains, launch.is_brief
        watcher.losses = Losses(*launch.seeds) if launch.seeds else None
        watcher.sketch = launch.sketch and StepSketch(launch.sketch)
        watcher.outline = OutlineRecorder() if launch.reads_flags else None
        watcher.forbid_workers_on_streams(launch.options.get("workers") or None)
        self.leader = Leader(watcher, self._order(framework, cap), self.thread.interrupt)

    def resume(self, check: Callable[[], None] | None = None) -> None:
        """Returns once the script pauses or ends. `check` may raise meanwhile."""
        try:
            self.thread.resume(check)
        except Failure as failure:
            raise self.leader.cause_of(failure) from None

    def pause_in_loop(self) -> None:
        with self.watcher.holding_workers():
            self.thread.pause()

    def _record(self, event: Event) -> None:
        self.watcher.shapes.record(event)
        self.leader.record(event)
        (self.fast_forward.record if self.fast_forward else self._on_event)(event)

    def _order(self, framework: str, cap: int | None) -> Order:
        script, plan, launch = self._script, self._plan, self._launch
        device = self._device.info.kind, cap
        argv = [placed_argument(plan, word) for word in launch.argv]
        # The patched files are in place before another rank starts.
        launch = replace(launch, files={})
        return Order(0, framework, *device, script.target, str(script.root), plan, launch, argv)

    def _run_script(self) -> None:
        terminal.provide()
        patch_files(self._plan.place(self._script.root), self._launch.files)
        gpus = None if self._device.info.kind == "cpu" else type(self._device).count()
        argv, self.pretended_ranks = start_ranks(self.leader, gpus)
        effects.keep_processes_together(self.thread.end)
        Spawning(self.leader, gpus, self.thread.end)
        if self._wants_flags and not self._script.is_notebook:
            watch_parsers(self._parsed)
            watch_structured_parsers(self._parsed)
        self.watcher.install()
        if losses := self.watcher.losses:
            self.watcher.seed(losses.seed)
        if plan := self._launch.fast_forward:
            self.watcher.clock.is_exact = True
            self.fast_forward = FastForward(self.watcher, plan, Agreement(self.leader.tell))
        rewrite = self.fast_forward.rewrite if self.fast_forward else None
        self.program = Program(self._script, self._plan.place, rewrite, self._plan.is_enforced)
        if self._launch.reads_flags:
            self.variables = LateVariables(self._device.info.kind, self.thread.end)
        try:
            self.program.run(argv, self.thread.raised)
        finally:
            if self.variables:
                self.variables.require_in_time()

    def _parsed(self, found: list[Flag]) -> None:
        if not self._wants_flags:
            return
        self.flags += [flag for flag in found if all(flag.names != f.names for f in self.flags)]
        names = {name for flag in found for name in flag.names}
        if flags.batch_like(found) or names.intersection(self._launch.named_flags):
            self._wants_flags = False
            self.thread.pause()

    def _begin(self) -> None:
        marks.mark(self._plan, marks.LOADED)
        if self.variables:
            self.variables.require_in_time()
        self.watcher.reseed()
        if self._wants_flags:
            self._wants_flags = False
            self.thread.pause()
        self._on_begin()
