"""Times a script's loop from within. A cycle runs from the end of one update to the next."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from batchfit_probe.interfaces import Device


@dataclass
class Tally:
    """The whole cycles since the script was last let go on."""

    cycles: int = 0
    batches: int = 0
    samples: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    ended: float = 0.0
    first_batch_seconds: float = 0.0
    batches_in_last: int = 0


class Steps:
    """`pause` is called at the end of the first cycle that meets `is_enough`."""

    def __init__(self, device: Device, pause: Callable[[], None], waits_each_cycle: bool) -> None:
        self.is_enough: Callable[[Tally], bool] = lambda tally: False
        self.on_cycle: Callable[[], None] = lambda: None
        self._device = device
        self._pause = pause
        self._waits_each_cycle = waits_each_cycle
        self.restart()

    def restart(self) -> None:
        self.tally = Tally()
        self._batches = self._samples = 0
        self._aside_ended: float | None = None
        self._started, self._cpu_started = time.perf_counter(), time.process_time()

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def work(self) -> None:
        """The loop is at a batch of its own again."""
        self._aside_ended = None

    def count(self, samples: int, batches: int = 1) -> None:
        self._aside_ended = None
        self._batches += batches
        self._samples += samples

    def end_cycle(self) -> None:
        """An update with no new batch, such as a second optimizer's, belongs to the next cycle."""
        if not self._batches:
            return
        self.on_cycle()
        tally = self.tally
        tally.cycles += 1
        tally.batches += self._batches
        tally.samples += self._samples
        tally.batches_in_last, self._batches, self._samples = self._batches, 0, 0
        is_enough = self.is_enough(tally)
        if is_enough or self._waits_each_cycle or tally.cycles == 1:
            self._device.synchronize()
        tally.seconds, tally.ended = time.perf_counter() - self._started, time.monotonic()
        tally.cpu_seconds = time.process_time() - self._cpu_started
        tally.first_batch_seconds = tally.first_batch_seconds or tally.seconds / tally.batches
        if is_enough:
            self._pause()
            self.restart()

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Validating or saving, which is left out, as is the time between two such things."""
        self._device.synchronize()
        start = self._aside_ended or time.perf_counter()
        self._aside_ended = None
        before = self._started
        try:
            yield
        finally:
            self._device.synchronize()
            self._aside_ended = time.perf_counter()
            # One that lay inside this one must not be taken off twice.
            self._started = before + self._aside_ended - start

    def between_epochs(self) -> None:
        with self.aside():
            pass
