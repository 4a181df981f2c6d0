"""What a watcher records. Times are seconds on a clock that stands still while the loop is paused.

A `place` stands for the lines of code that led to a call, and is the same in each start.
"""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]


class Epoch(NamedTuple):
    """One iteration over a data loader."""

    number: int
    # The same for all epochs of one loader.
    loader: int
    # What the loader says of itself; None where it does not.
    batch_size: int | None = None
    samples: int | None = None
    batches: int | None = None
    drops_last: bool = False
    # Its sampler gives each batch another size.
    is_ragged: bool = False
    workers: int = 0
    # How many batches the workers prepare ahead.
    read_ahead: int = 0
    pins_memory: bool = False

    @property
    def left_over(self) -> int:
        """The samples beyond its last full batch; 0 where that is unknown."""
        return self.samples % self.batch_size if self.samples and self.batch_size else 0


class EpochOpened(NamedTuple):
    """An epoch is about to begin."""

    time: float
    epoch: Epoch


class Fetched(NamedTuple):
    """A loader was asked for a batch at `time`, and gave one."""

    time: float
    epoch: Epoch
    samples: int
    # Its place in the epoch, from 1.
    position: int
    # A thread other than the loop's asked, so the moment says nothing about the step.
    in_background: bool = False
    # How long it took to give it.
    seconds: float = 0.0


class EpochClosed(NamedTuple):
    """An epoch ran out of batches, or was abandoned."""

    time: float
    epoch: Epoch
    is_exhausted: bool = True


class Forward(NamedTuple):
    """An outermost call of a module that has weights, with the shapes of its inputs."""

    time: float
    ended: float
    module: int
    place: int
    shapes: tuple[Shape, ...]
    has_gradients: bool = True
    in_training_mode: bool = True


class Backward(NamedTuple):
    """A backward pass has ended."""

    time: float
    place: int
    # The optimizer ran it, through a closure.
    within_update: bool = False


class Updated(NamedTuple):
    """An optimizer's step has ended, or a gradient scaler has skipped it."""

    time: float
    is_skipped: bool = False


class Saved(NamedTuple):
    """A checkpoint was written."""

    time: float
    ended: float
    place: int


class OptimizerMade(NamedTuple):
    """The program is going to train."""

    time: float


Event = EpochOpened | Fetched | EpochClosed | Forward | Backward | Updated | Saved | OptimizerMade
