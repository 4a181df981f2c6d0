"""When a silent probe counts as hung."""

from __future__ import annotations

import math
import time

from batchfit._process.clock import JobClock
from batchfit._process.probe import Watch
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure

# Silence is a hang after this many times the expected time, or this share of the job's time.
_HANG_FACTOR, _HANG_SHARE_FIRST_STEP, _HANG_SHARE = 10, 0.25, 0.1


def timeout(seconds: float) -> Watch:
    end = time.monotonic() + seconds

    def watch() -> None:
        if time.monotonic() > end:
            raise Failure("timeout", f"no answer for {seconds:.0f} s; it probably hangs")

    return watch


class Timeouts:
    """Learns how long steps take, and allows many times that."""

    def __init__(self, clock: JobClock) -> None:
        self._clock = clock
        self.step_seconds: dict[Point, float] = {}
        self.call_seconds: dict[Point, float] = {}
        self.warm_up_seconds: dict[Point, float] = {}

    @property
    def slowest_warm_up(self) -> float:
        return max(self.warm_up_seconds.values(), default=0)

    def first_step(self, point: Point) -> float:
        """Kernel search and compilation take long, so a first step gets ample time."""
        # No size has shown yet how long such a variant takes to set itself up.
        known_kinds = {False, *(other.variant.compiles for other in self.warm_up_seconds)}
        if not self.step_seconds or point.variant.compiles not in known_kinds:
            return math.inf
        known, seconds = max(self.step_seconds.items())
        expected = self.slowest_warm_up + seconds * max(1, point.batch_size / known.batch_size)
        ample = max(_HANG_FACTOR * expected, _HANG_SHARE_FIRST_STEP * self._clock.budget)
        # Leave time to go on below a hang.
        return min(ample, max(3 * expected, self._clock.remaining() / 2))

    def steps(self, point: Point, count: int) -> float:
        expected = count * self.step_seconds.get(point, 0) + self.slowest_warm_up
        return max(_HANG_FACTOR * expected, _HANG_SHARE * self._clock.budget)

    def calls(self, point: Point, count: int) -> float:
        """A call also copies its results to the host, so the first gets a first step's time."""
        known = self.call_seconds.get(point)
        more = self.first_step(point) if known is None else _HANG_FACTOR * count * known
        return max(self.steps(point, count), more)
