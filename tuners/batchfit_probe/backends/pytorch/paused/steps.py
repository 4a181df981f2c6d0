"""Training steps that a trainer's real loop takes."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from batchfit_probe.backends.pytorch.flops import counting_flops
from batchfit_probe.backends.pytorch.paused.loop import PausedLoop
from batchfit_probe.backends.pytorch.paused.update_timer import UpdateTimer
from batchfit_probe.backends.pytorch.training import Training
from batchfit_probe.backends.steps import Steps
from batchfit_probe.loops.events import Backward, Event
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.race_messages import RunLength

_Result = TypeVar("_Result")
# An update of two batches needs the memory of any longer one.
_BATCHES_IN_A_WARM_UP = 2


class PausedTraining(Training):
    """Each trial is one run of the loop. It accumulates and updates by itself, so `compute` lets
    it go on for a batch, and `update` has nothing to do."""

    _after_backward: Callable[[], object] | None = None
    # That of the user's run, where the loop's schedule must be the real one.
    _length: RunLength | None = None

    @abstractmethod
    def has_fixed_schedule(self) -> bool:
        """Whether the running loop's schedule counts steps that no setting holds."""

    @abstractmethod
    def _run_loop(self) -> None:
        """On the loop's thread: the library's own call, on batches from `_loop.next_batch`."""

    @abstractmethod
    def _loop_optimizers(self) -> list[torch.optim.Optimizer]:
        """Those of the running loop."""

    @abstractmethod
    def _accumulate(self, count: int) -> None:
        """Tells the running loop how many batches make an update."""

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        self.use_precision(precision)
        if self._loop.taken or not self._loop.is_running or self._started_for != self._trial():
            self._restart()
        super().begin(precision, accumulating, shapes_vary)

    def begin_real_run(self, length: RunLength) -> None:
        self._length = length
        self._restart()

    def compute(self, batch: Any) -> None:
        self.train_on([batch])

    def update(self) -> None:
        """The loop has done it."""

    def train_on(self, batches: Iterable[Any]) -> None:
        if not self._loop.is_running:
            self._restart()
        self._loop.feed(batches)

    def take_steps(self, batch: Any, done: int, count: int) -> None:
        """`count` steps of a timed block that has had `done`, with one change of threads."""
        if not done:
            self._updates_timer.begin_block()
        self.train_on(itertools.repeat(batch, count))

    def seconds_owed(self, done: int) -> float:
        """What a block of `done` steps lacks of its share of the updates."""
        if self.accumulation == 1:
            return 0.0
        return self._updates_timer.seconds_owed(done / self.accumulation)

    def call(self, work: Callable[[], _Result]) -> _Result:
        return self._loop.thread.call(work)

    def flops(self, batch: Any) -> int:
        """Without the update, whose products do not grow with the batch."""
        counts: list[int] = []
        with self.within(counting_flops()) as so_far:
            self._after_backward = lambda: counts.append(so_far())
            try:
                self.compute(batch)
            finally:
                self._after_backward = None
            return counts[-1] if counts else so_far()

    def release(self) -> None:
        self._loop.stop()
        super().release()

    def close(self) -> None:
        self._loop.close()

    def _next_step(self, message: str, batch: Any) -> str:
        return Steps._next_step(self, message, batch)

    def _warm_up_step(self, batch: Any) -> bool:
        self._updates_timer.begin_block()
        self._use_accumulation(min(self.accumulation, _BATCHES_IN_A_WARM_UP))
        is_warm = super()._warm_up_step(batch)
        self._use_accumulation(self.accumulation)
        return is_warm

    def _use_accumulation(self, count: int) -> None:
        self._loop_accumulation = count
        self._accumulate(count)

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        self._updates_timer = timer = UpdateTimer(self.device.synchronize, self._ends_update)
        self._loop = PausedLoop(self.device, self._record, timer.end_batch)
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self._loop_optimizers()

    def _start(self) -> None:
        self._started_for, self._loop_accumulation = self._trial(), self.accumulation
        self._loop.start(self._run_loop)

    def _restart(self) -> None:
        """The new run makes new optimizers, which take over what an option did to the old."""
        self._loop.stop()
        self.model.zero_grad()
        old = self._optimizers
        for optimizer in old:
            optimizer.state.clear()
        self._start()
        new = self._loop_optimizers()
        # One that stayed idle in an earlier trial is not waited for again.
        idle = [bool(self._stepped) and id(optimizer) not in self._stepped for optimizer in old]
        self._use_optimizers(new)
        for before, after, is_idle in zip(old, new, idle, strict=False):
            self._unstepped -= {id(after)} if is_idle else set()
            for was, group in zip(before.param_groups, after.param_groups, strict=False):
                group.update({key: was[key] for key in ("fused", "foreach") if key in was})

    def _trial(self) -> object:
        return self.batch_size, self.accumulation, self.precision

    def _ends_update(self) -> bool:
        return self.accumulation > 1 and self._loop.taken % self._loop_accumulation == 0

    def _record(self, event: Event) -> None:
        self._updates_timer.record(event)
        if self._after_backward and isinstance(event, Backward):
            self._after_backward()


def past_its_end(step: Callable[..., object]) -> Callable[..., None]:
    """A schedule of a fixed length raises at its end, which a timing may pass."""

    def lenient(*given: Any, **named: Any) -> None:
        try:  # noqa: SIM105  (it is on the clock)
            step(*given, **named)
        except (ValueError, IndexError):
            pass

    return lenient
