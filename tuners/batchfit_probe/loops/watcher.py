"""What each backend provides for a loop that is the user's own."""

from __future__ import annotations

import contextlib
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar, NoReturn

from batchfit_probe.interfaces import Device
from batchfit_probe.loops.averaging import Copies
from batchfit_probe.loops.counting import FEW_UPDATES
from batchfit_probe.loops.events import Epoch, Event
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.outline import OutlineRecorder, Work
from batchfit_probe.loops.rates import RateTrace
from batchfit_probe.loops.shapes import NewShapes
from batchfit_probe.loops.sketching import StepSketch
from batchfit_probe.loops.switching import Switch
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import DEVICE, Failure, ModelInfo

_BRIEF_SECONDS = 1e-4


@dataclass(frozen=True)
class Listener:
    """Whoever a watcher reports to."""

    # It may block, which pauses the loop.
    record: Callable[[Event], None]
    # An exception is on its way to the program, which may swallow it.
    raised: Callable[[BaseException], None]
    fail: Callable[[Failure], NoReturn]
    # A model is about to run for the first time.
    begin: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class RunListener:
    """What a watcher also reports to, and asks, in a run that is fast-forwarded."""

    rates: RateTrace
    # For a batch outside training that has no event of its own.
    side_batch: Callable[[], None]
    # An evaluation reads only this many samples, since it takes whole batches.
    evaluates: Callable[[int], None]
    # The size to cut the batch to that this epoch is about to give, if any.
    short_size: Callable[[Epoch], int | None]
    # Whether the program has yet to show that it can take a short batch.
    tries_short_batches: bool
    # For finding each dataset's largest samples.
    scan_seconds: float


class Clock:
    """The time of events. A GPU works behind the program, so a time is exact only after waiting
    for it. That is done around unusual work, whose time may have to be left out."""

    def __init__(self, device: Device) -> None:
        # Whether the end of each update is exact too.
        self.is_exact = False
        self._device = device
        self._stopped = 0.0
        self._waits = False
        self._updates = 0
        self._seen: dict[int, int] = {}

    def now(self) -> float:
        if self._waits:
            self._device.synchronize()
        return time.perf_counter() - self._stopped

    def waited_since(self, start: float) -> float:
        """Nothing if the device has had work all along."""
        seconds = self.now() - start
        return 0.0 if seconds > _BRIEF_SECONDS and self._device._is_busy() else seconds

    def before(self, place: int | None = None) -> float:
        """Work that may not be training is about to begin: at this place, or at a loader's end."""
        last = None if place is None else self._seen.get(place)
        self._waits |= last is None or self._updates - last > FEW_UPDATES
        if place is not None:
            self._seen[place] = self._updates
        return self.now()

    def after_backward(self) -> float:
        """Training has gone on, and it may end a step where no optimizer does."""
        self._waits = self.is_exact
        ended, self._waits = self.now(), False
        return ended

    def after_step(self) -> float:
        self._updates += 1
        return self.after_backward()

    def leave_out(self, seconds: float) -> None:
        """Of the time since the latest event."""
        self._stopped += seconds

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        start, before = time.perf_counter(), self._stopped
        yield
        self._stopped = before + time.perf_counter() - start


class Watcher(ABC):
    """Hooks a framework. The hooks only record what happens; `cutting` says what it means."""

    # The modules in which the libraries on this framework keep their loops and their counters.
    loop_modules: ClassVar[tuple[str, ...]] = ()

    def __init__(self, device: Device, listener: Listener) -> None:
        self.device, self.listener = device, listener
        self.clock = Clock(device)
        self.shapes = NewShapes(device)
        # False where only inference is to be timed, and None until the program shows it.
        self.trains: bool | None = None
        self.has_run_model = False
        # A graph or an optimizer decides when to update, and no condition in Python shows it.
        self.accumulates_unseen = False
        # Set for a run of a race.
        self.losses: Losses | None = None
        # Set, with `losses`, for a start whose results are compared with another's.
        self.sketch: StepSketch | None = None
        # The learning rates that the program's optimizers were made with. Of a schedule, its peak.
        self.first_rates: list[float] = []
        # Set for the start that shows how the program is written.
        self.outline: OutlineRecorder | None = None
        self.whole_run: RunListener | None = None
        # Whether a model or a backward pass is running.
        self.is_inside = False
        # The parts of a whole run that only the watcher can tell were seen.
        self.covers: set[str] = set()
        # What `split_batches` was last given.
        self.part_size: int | None = None

    @abstractmethod
    def install(self) -> None:
        """Wrap the framework, before the program runs."""

    @abstractmethod
    def models(self) -> list[Any]:
        """The models that ran."""

    @abstractmethod
    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        """The same, for the report."""

    @abstractmethod
    def precision(self, modules: Collection[int]) -> str | None:
        """The dtype that these modules ran in."""

    @abstractmethod
    def other_device(self, modules: Collection[int]) -> str | None:
        """The kind of device that they ran on, if that is not the job's."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed every generator that a program may draw from."""

    @abstractmethod
    def has_finite_loss(self) -> bool:
        """Of the latest step."""

    @abstractmethod
    def see_whole_run(self, listener: RunListener) -> None:
        """Call it after `install` if the run will be fast-forwarded. It sets `whole_run`."""

    @abstractmethod
    def weight_copies(self) -> Copies:
        """What `averaging.copies_of` finds for the weights that are trained."""

    @abstractmethod
    def skip_batches(self, epoch: Epoch, count: int) -> None:
        """Make the epoch end this much sooner."""

    @abstractmethod
    def trainable_parameters(self) -> int:
        """Of the models that ran."""

    @abstractmethod
    def has_frozen_weights(self) -> bool:
        """Of the same."""

    def require_device(self, modules: Collection[int]) -> None:
        if ran := self.other_device(modules):
            own = self.device.info.id
            cause = f"the script runs its model on {ran}, and the job is for {own}"
            fix = f"tune with --device {ran}, or give the script its own flag for {own}"
            raise Failure("error", f"{cause}; {fix}", "wrong_device", needs={DEVICE: ran})

    def peak_bytes(self) -> int | None:
        return self.shapes.peak_bytes()

    def split_batches(self, size: int) -> None:
        """From now on the program gets its batches in parts of this size, if that can be done."""
        self.part_size = size

    def can_switch(self, epoch: Epoch) -> bool:
        """Whether the batches of this epoch's loader can be replaced."""
        return False

    def switch(self, switch: Switch) -> None:
        """From now on the program gets endless batches of that setting, in place of those."""
        raise NotImplementedError

    def dataset_of(self, epoch: Epoch) -> tuple[int, str | None] | None:
        """With `outline`: the id of its loader, and why workers would change its data."""
        return None

    def forbid_workers_on_streams(self, workers: int | None) -> None:  # noqa: B027
        """For a start whose loaders were given so many, which may have reached others too."""

    def unused_parts(self) -> list[str]:
        """What the program has built and never used, each as a clause."""
        return []

    def reseed(self) -> None:
        """Call it when the program turns to its data or runs its model."""
        if self.losses:
            self.losses.reseed(self.seed)

    @contextlib.contextmanager
    def holding_workers(self) -> Iterator[None]:
        """While the loop waits for the tuner, its loaders must not get ahead."""
        yield

    def _note_line(self, work: Work) -> None:
        if self.outline:
            self.outline.note(work, place())

    def _before_model(self) -> None:
        if not self.has_run_model:
            self.has_run_model = True
            self.listener.begin()


def place() -> int:
    """Stands for the lines that lead to the program's present one. Ours are left out, since they
    differ between a forked probe and a new one."""
    frame: FrameType | None = sys._getframe(1)
    lines = []
    while frame:
        if "batchfit_probe" not in frame.f_code.co_filename:
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return hash(tuple(lines))


def dtype_named(computes_in: str, weights: str) -> str | None:
    found = (p for p in PRECISIONS.values() if (p.computes_in, p.weights) == (computes_in, weights))
    return next((precision.name for precision in found), None)
