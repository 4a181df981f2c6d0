"""The operations on a user's script. It runs on the main thread, and these on another, in turns."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import sys
import threading
import time
from dataclasses import replace
from typing import NoReturn

from batchfit_probe import registry
from batchfit_probe.guard import marks
from batchfit_probe.guard.mirror_view import placed_argument
from batchfit_probe.guard.plan import Plan
from batchfit_probe.interfaces import Framework
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import Parts
from batchfit_probe.project.advice import for_any_code
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.learning import OwnOptimizer, Trained
from batchfit_probe.protocol.messages import Block, Failure, ModelInfo, Note, WarmUp, refusal
from batchfit_probe.scripts import effects, flags, launchers
from batchfit_probe.scripts.losses import Losses
from batchfit_probe.scripts.messages import ENDED_EARLY, ONLY_INFERS, FirstSteps, Flag, Launch
from batchfit_probe.scripts.parsers import watch_parsers
from batchfit_probe.scripts.program import Program
from batchfit_probe.scripts.source import Script
from batchfit_probe.scripts.steps import Steps, Tally
from batchfit_probe.scripts.watchers.base import Listener, Watcher
from batchfit_probe.serving.session import Session

_WATCHERS = {
    "torch": "batchfit_probe.scripts.watchers.torch_watcher:TorchWatcher",
    "tensorflow": "batchfit_probe.scripts.watchers.keras_watcher:KerasWatcher",
}
_OWN_FRAMES = re.compile(r'(?m)^  File "(.*/batchfit_probe/|<frozen ).*\n(    .*\n)*')
_WARM_UP_BATCHES = 2
# A loop this slow is not held up by its loader, so what was read ahead need not be used up.
_LONGEST_DRAIN_SECONDS = 4.0


def script_of(job: Job | None) -> Script | None:
    scheme, _, target = job["model"]["source"].partition(":") if job else ("", "", "")
    return Script(target, job["root"]) if job and scheme == "script" else None


class ScriptSession(Session):
    """One start of a script. It waits inside its loop between requests, and never goes on after
    a failure, so that none of its `except` or `finally` blocks runs."""

    _launch: Launch
    _watcher: Watcher
    _steps: Steps

    def __init__(self, framework: Framework, script: Script, plan: Plan) -> None:
        super().__init__(framework)
        self._script, self._plan = script, plan
        self._pid = os.getpid()
        self._go = threading.Semaphore(0)
        self._stops: queue.SimpleQueue[Failure | None] = queue.SimpleQueue()
        self._flags: list[Flag] = []
        self._wants_flags = self._has_ended = False

    def start(self, launch: Launch) -> list[Flag]:
        """With `reads_flags`, runs the script until its parser has shown them."""
        self._launch, self._wants_flags = launch, launch.reads_flags
        name = self._framework.runtime().framework
        if name not in _WATCHERS:
            fix = "name the model instead, as python:FILE:FACTORY"
            raise refusal("unsupported", f"a script must use PyTorch or Keras, not {name}; {fix}")
        self._is_exact = launch.is_brief or self._device.info.kind == "cpu"
        self._steps = Steps(self._device, self._pause_in_loop, self._is_exact)
        listener = Listener(self._begin, self._raised, self._end)
        kind = registry.resolve(_WATCHERS[name])
        self._watcher = kind(self._steps, self._device, listener, launch.trains)
        if launch.seeds:
            self._watcher.losses = Losses(*launch.seeds)
            self._steps.on_cycle = self._watcher.losses.end_update
        kinds = (OPTIONS[key] for key in launch.options if name in OPTIONS[key].frameworks)
        self._options = [kind(launch.options[kind.name]) for kind in kinds]
        self._watching = contextlib.ExitStack()
        for option in self._options:
            self._watching.enter_context(option.watching(name, bool(launch.options.get("compile"))))
        if launch.reads_flags:
            self._resume()
        return self._flags

    def first_steps(self, expected: int | None, position: int | None) -> FirstSteps:
        """Run until the optimizers' state exists and the loader has no head start."""
        watcher = self._watcher
        watcher.expected, watcher.position = expected, position
        is_first = True

        def is_warm(tally: Tally) -> bool:
            nonlocal is_first
            was_first, is_first = is_first, False
            if was_first and self._device._forget_kernel_search():
                return False
            is_slow = tally.seconds - tally.first_batch_seconds > _LONGEST_DRAIN_SECONDS
            ahead = 0 if is_slow else min(watcher.read_ahead, self._batches_in_epoch())
            is_settled = tally.cycles >= watcher.settling_cycles
            return is_settled and tally.batches >= _WARM_UP_BATCHES + ahead

        self._steps.is_enough = is_warm
        self._resume()
        tally = self._steps.tally
        if self._has_ended:
            raise self._too_short(tally)
        self._require_finite()
        self._watching.close()
        parts = Parts(self._framework.runtime().framework, watcher.models())
        return FirstSteps(
            WarmUp(tally.first_batch_seconds, self._device.peak_bytes()),
            bool(watcher.trains),
            watcher.lengths,
            watcher.position or 0,
            watcher.is_ragged,
            tally.batches_in_last,
            watcher.dtype,
            watcher.dataset_size,
            watcher.drops_last,
            [option.name for option in self._options if option.took_effect(parts)],
        )

    def run(self, steps: int) -> Block:
        """Whole updates that hold at least `steps` full batches; fewer once the script ends."""
        watcher = self._watcher
        # Workers deliver their batches in bursts.
        samples = max(steps, watcher.workers) * watcher.lengths[watcher.position or 0]
        self._steps.is_enough = lambda tally: tally.samples >= samples
        tally = Tally()
        if not self._has_ended:
            self._resume()
            tally = self._steps.tally if self._is_exact or not self._has_ended else tally
        self._require_finite()
        memory = self._device.peak_bytes(), self._device.held_bytes()
        counts = tally.batches, tally.samples, tally.seconds
        return Block(*counts, *memory, None, tally.cpu_seconds, tally.ended or time.monotonic())

    def own_optimizer(self) -> OwnOptimizer:
        losses = self._watcher.losses
        return (losses and losses.optimizer) or OwnOptimizer("updates by hand", None)

    def train_on(self, seconds: float, expected: int, position: int | None) -> Trained | None:
        """Whole updates for this long, and their mean loss. None once the script has ended."""
        watcher = self._watcher
        assert watcher.losses is not None
        if self._has_ended:
            return None
        watcher.expected, watcher.position = expected, position
        self._steps.is_enough = lambda tally: self._steps.elapsed() >= seconds
        self._resume()
        if not (tally := self._steps.tally).cycles:
            return None
        if (loss := watcher.losses.take()) is None:
            cause = "the script's steps show no loss: they call no backward() on a single number"
            raise refusal("bad_loss", f"{cause}; name its model as python:FILE:FACTORY instead")
        return Trained(tally.cycles, tally.seconds, loss, None, self._device.peak_bytes())

    def describe(self) -> ModelInfo:
        """The tuner adds the files' digests, since only it sees the originals."""
        return replace(
            self._watcher.describe(),
            files=dict.fromkeys(self._program.files(), ""),
            rewritten=self._program.rewritten(),
            packages=self._program.packages(),
            package_folders=self._program.package_folders(),
            own_dtype=self._watcher.dtype,
        )

    def remarks(self) -> list[Note]:
        if not self._watcher.shapes_vary:
            return []
        cause = "The script's batches vary in shape, and memory was measured on the first few."
        return [Note("partial_scan", f"{cause} A later one may need more; raise limits.headroom.")]

    def main(self) -> NoReturn:
        """The main thread's part."""
        self._go.acquire()
        try:
            self._run_script()
        except SystemExit as stop:
            if stop.code not in (None, 0):
                how = f"status {stop.code}" if isinstance(stop.code, int) else repr(stop.code)
                self._end(Failure("error", f"the script exited with {how}"))
        except BaseException as error:
            failure = classify(error)
            failure.traceback = _OWN_FRAMES.sub("", failure.traceback or "")
            if launchers.needs_launcher(failure.message):
                message = f"the script expects a launcher. {launchers.ONE_PROCESS}"
                failure = Failure("error", message, "launcher", failure.traceback)
            elif next_step := for_any_code(error):
                failure.message += f"\n\n{next_step}"
            self._end(failure)
        self._has_ended = True
        self._end(None)

    def _run_script(self) -> None:
        effects.keep_processes_together(self._end)
        if self._wants_flags:
            watch_parsers(self._parsed)
        self._watcher.install()
        if losses := self._watcher.losses:
            self._watcher.seed(losses.seed)
        self._program = Program(self._script, self._plan.place)
        argv = [placed_argument(self._plan, word) for word in self._launch.argv]
        self._program.run(argv, self._raised)

    def _resume(self) -> None:
        if not self._has_ended:
            self._go.release()
            if failure := self._stops.get():
                raise failure

    def _pause(self) -> None:
        self._stops.put(None)
        self._go.acquire()

    def _pause_in_loop(self) -> None:
        with self._watcher.holding_workers():
            self._pause()

    def _end(self, failure: Failure | None) -> NoReturn:
        if os.getpid() != self._pid:
            os._exit(1 if failure else 0)
        marks.mark(self._plan, marks.LOADED)
        self._stops.put(failure)
        while True:
            time.sleep(3600)

    def _parsed(self, found: list[Flag]) -> None:
        if not self._wants_flags:
            return
        self._flags += [flag for flag in found if all(flag.names != f.names for f in self._flags)]
        names = {name for flag in found for name in flag.names}
        if flags.batch_like(found) or names.intersection(self._launch.named_flags):
            self._wants_flags = False
            self._pause()

    def _begin(self) -> None:
        marks.mark(self._plan, marks.LOADED)
        self._watcher.reseed()
        if self._wants_flags:
            self._wants_flags = False
            self._pause()
        self._steps.restart()

    def _raised(self, error: BaseException) -> None:
        # Some loops catch an exception for every sample, and classifying one is slow.
        may_be_memory = isinstance(error, MemoryError | RuntimeError) or "Exhausted" in repr(
            type(error)
        )
        is_own = os.getpid() == self._pid
        if may_be_memory and is_own and (failure := classify(error)).status == "oom":
            self._end(failure)

    def _batches_in_epoch(self) -> int:
        watcher = self._watcher
        size = watcher.lengths[watcher.position or 0]
        return watcher.dataset_size // size if watcher.dataset_size else sys.maxsize

    def _require_finite(self) -> None:
        if self._launch.checks_loss and not self._watcher.has_finite_loss():
            raise Failure("numerics", "the loss is not a number")

    def _too_short(self, tally: Tally) -> Failure:
        if tally.batches:
            count = f"{tally.batches} batch{'es' * (tally.batches > 1)}"
            return Failure("unsupported", f"the script ends after {count}", ENDED_EARLY)
        if self._watcher.has_run_model and self._watcher.trains:
            return refusal(ONLY_INFERS, "the script ran its model, but never trained it")
        if self._watcher.has_run_model:
            return Failure("unsupported", "the script ends within a batch", ENDED_EARLY)
        return refusal("no_steps", "the script ended without running a model in its own process")
