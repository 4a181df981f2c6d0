"""What the search is given: something to measure on, and the question to answer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchfit._descriptor.spec import Spec
from batchfit._records.trial import Purpose
from batchfit._search.sizes import Sizes
from batchfit_probe.protocol.messages import Block, WarmUp


class Point(NamedTuple):
    batch_size: int
    dtype: str


class Stop(Exception):
    """Raised by a bench that may run nothing more; the argument is the report's `stop_reason`."""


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


@dataclass(frozen=True)
class Question:
    spec: Spec
    sizes: Sizes
    # Highest precision first.
    dtypes: tuple[str, ...]
    memory_budget: int
    device: str = "cpu"
    emulated: frozenset[str] = frozenset()
    # What a newly started process costs.
    startup_seconds: float = 0.0
    # Whether to end with the finalists' round, the confirmation and the baseline.
    confirm: bool = True
    device_name: str | None = None

    @property
    def memory_target(self) -> float:
        return self.memory_budget * (1 - self.spec.limits.headroom)

    @property
    def baseline(self) -> Point:
        default = "fp32" if "fp32" in self.dtypes else self.dtypes[0]
        return Point(self.spec.baseline.batch_size or 32, self.spec.baseline.dtype or default)

    def allows(self, point: Point) -> bool:
        return point.dtype in self.dtypes and point.batch_size in self.sizes

    def accumulation(self, batch_size: int) -> int:
        effective = self.spec.limits.effective_batch_size
        return math.ceil(effective / self.spec.world_size / batch_size) if effective else 1
