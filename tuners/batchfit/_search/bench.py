"""What the search measures on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Purpose, StopReason, Trial
from batchfit_probe.protocol.messages import Block, WarmUp

_Options = tuple[tuple[str, bool | int], ...]


class Variant(NamedTuple):
    """Everything about a point but its batch size. Each variant has a curve of its own."""

    dtype: str
    options: _Options = ()

    def at(self, batch_size: int) -> Point:
        return Point(batch_size, *self)

    def __str__(self) -> str:
        return " ".join([self.dtype, *(f"{name}={value}" for name, value in self.options)])


class Point(NamedTuple):
    """A setting that can be measured: a batch size and a variant."""

    batch_size: int
    dtype: str
    options: _Options = ()

    @classmethod
    def of(cls, record: Trial | Recommendation) -> Point:
        return cls(record.batch_size, record.dtype, tuple(sorted(record.options.items())))

    @property
    def variant(self) -> Variant:
        return Variant(self.dtype, self.options)


class Stop(Exception):
    """Raised by a bench that may run nothing more."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


@dataclass(frozen=True)
class Abilities:
    """What a bench can do beside timing steps, and what starting a trial on it costs."""

    times_calls: bool = True
    checks_numerics: bool = True
    explains: bool = True
    # For a newly started process, and for one that replaces a used one.
    fresh_start_seconds: float = 0.0
    restart_seconds: float = 0.0


class Bench(Protocol):
    """A real probe, or recorded curves. Methods raise a classified `Failure`, or `Stop`."""

    def elapsed(self) -> float:
        """Seconds since the job began."""

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        """Begin a trial; one that confirms needs a newly started process."""

    def run(self, steps: int) -> Block:
        """Time this many batches at the trial's point."""

    def calls(self, count: int) -> list[float]:
        """The seconds of this many individually synchronised host-to-host calls."""

    def check(self, point: Point, reference_size: int) -> None:
        """Check the point's results, against fp32 on at most `reference_size` samples."""
