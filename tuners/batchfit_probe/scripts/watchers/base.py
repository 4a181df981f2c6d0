"""What every framework's watcher tells the session."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from batchfit_probe.interfaces import Device
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import Failure, ModelInfo
from batchfit_probe.scripts.losses import Losses
from batchfit_probe.scripts.steps import Steps


@dataclass(frozen=True)
class Listener:
    """The session's part in a watcher's work."""

    # The model is about to run for the first time.
    begin: Callable[[], None]
    # An exception is on its way to the script, which may swallow it.
    raised: Callable[[BaseException], None]
    fail: Callable[[Failure], NoReturn]


class Watcher(ABC):
    """Tells `steps` of each batch and each update. `trains` is None until the script shows it."""

    def __init__(
        self, steps: Steps, device: Device, listener: Listener, trains: bool | None
    ) -> None:
        self.steps, self.device, self.listener, self.trains = steps, device, listener, trains
        # The batch size that the script was given, and where it was seen earlier: see `FirstSteps`.
        self.expected: int | None = None
        self.position: int | None = None
        self.lengths: list[int] = []
        self.shapes_vary = self.has_run_model = self.drops_last = self.is_ragged = False
        self.dataset_size: int | None = None
        self.dtype: str | None = None
        # The batches that workers prepare ahead, how many workers, and the cycles until all
        # lazily made state exists.
        self.read_ahead = self.workers = 0
        self.settling_cycles = 1
        # Set for a run of a race.
        self.losses: Losses | None = None
        self._batches = 0

    @abstractmethod
    def install(self) -> None:
        """Wrap the framework, before the script runs."""

    @abstractmethod
    def describe(self) -> ModelInfo:
        """The models that ran."""

    @abstractmethod
    def models(self) -> list[Any]:
        """The same, as objects."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed every generator that a script may draw from."""

    def reseed(self) -> None:
        """Call it when the script turns to its data or runs its model."""
        if self.losses:
            self.losses.reseed(self.seed)

    def has_finite_loss(self) -> bool:
        return True

    @contextlib.contextmanager
    def holding_workers(self) -> Iterator[None]:
        """While the loop waits for the tuner, its loader must not get ahead."""
        yield

    def size_of(self, lengths: list[int]) -> int:
        """How many samples a batch with these lengths holds; 0 if they do not say."""
        if self.position is None and any(lengths):
            first = 0 if lengths[0] else 1
            is_shown = self.expected in lengths and not self.is_ragged
            self.position = lengths.index(self.expected or 0) if is_shown else first
        if self.position is None or self.position >= len(lengths):
            return 0
        size, largest = lengths[self.position], self.lengths[self.position : self.position + 1]
        if [size] >= largest:
            # The first batch may be mixed up with a trial call of the model.
            self._batches += 1
            self.shapes_vary |= self._batches > 2 and [size] == largest and lengths != self.lengths
            self.lengths = lengths
        return size


def dtype_named(computes_in: str, weights: str) -> str | None:
    found = (p for p in PRECISIONS.values() if (p.computes_in, p.weights) == (computes_in, weights))
    return next((precision.name for precision in found), None)
