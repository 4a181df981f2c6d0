"""What every option provides."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure

# How a trial's message begins when the model gave the option nothing to act on.
DOES_NOT_APPLY = "it does not apply: "


class Loader(NamedTuple):
    """The `DataLoader` that feeds a script's steps."""

    workers: int
    prefetch_factor: int
    pin_memory: bool
    # The share of a step that waits for it.
    waiting: float = 0.0
    # How many workers the host's memory has room for.
    room: int = 0


class Place(NamedTuple):
    """What is known of a job before its model is built."""

    framework: str
    device_kind: str
    trains: bool
    is_compiled: bool
    # How many threads the framework takes by itself, and how many cores the job may use.
    threads: int
    cores: int
    loader: Loader | None = None


class Parts(NamedTuple):
    """What an option acts on. A script may have several models, and shows no optimizer."""

    framework: str
    models: Sequence[Any]
    optimizers: Sequence[Any] = ()
    loader: Loader | None = None


class Option(ABC):
    """One setting, at one value."""

    name: ClassVar[str]
    frameworks: ClassVar[tuple[str, ...]] = ("torch",)
    needs_training: ClassVar[bool] = False
    # It makes a step slower, and pays only through a larger batch.
    saves_memory: ClassVar[bool] = False
    # Every trial compiles the model before its first step.
    compiles: ClassVar[bool] = False
    # It changes how batches are read, and nothing that is computed. A script gets it unasked.
    feeds: ClassVar[bool] = False
    # What was seen when `took_effect` is false.
    without_effect: ClassVar[str]

    def __init__(self, value: bool | int = True) -> None:
        self.value = value

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        """None where it applies, as far as that shows without the model."""
        if place.framework not in cls.frameworks:
            return f"it is for {' and '.join(cls.frameworks)} only"
        return "it is for training only" if cls.needs_training and not place.trains else None

    @classmethod
    def values(cls, place: Place) -> list[list[bool | int]]:
        """Runs of values to try. Each run is followed for as long as its values win."""
        return [[True]]

    def applied_to(self, job: Job) -> Job:
        """The job that the steps are given, for an option that is also a key of the descriptor."""
        return job

    def before_start(self, framework: str) -> None:  # noqa: B027
        """In a new probe, before the framework opens its device."""

    def switch_on(self, parts: Parts) -> None:  # noqa: B027
        """On a built model, before its first step. Raises `does_not_apply` where it does not."""

    def switch_off(self, parts: Parts) -> None:  # noqa: B027
        """For the reference of the numerics check."""

    def watching(self, framework: str, is_compiled: bool) -> contextlib.AbstractContextManager[Any]:
        """Around the first steps, to gather what `took_effect` needs."""
        return contextlib.nullcontext()

    @abstractmethod
    def took_effect(self, parts: Parts) -> bool:
        """Whether the first steps really ran with it."""

    def check(self, parts: Parts) -> None:  # noqa: B027
        """After a backward pass: raises a `numerics` Failure for what comparing the outputs and
        gradients would miss."""

    @abstractmethod
    def lines(self, target: str) -> list[str]:
        """What switches it on in the snippet for `target`, which has `model` and the framework."""


def does_not_apply(cause: str) -> Failure:
    return Failure("unsupported", DOES_NOT_APPLY + cause)
