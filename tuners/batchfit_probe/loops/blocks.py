"""Times a block of a watched loop as it would run in the middle of a long one."""

from __future__ import annotations

import statistics
from collections.abc import Callable

from batchfit_probe.loops import goals
from batchfit_probe.loops.cutting import LoopStep
from batchfit_probe.loops.timer import Timer, Totals
from batchfit_probe.loops.watcher import Watcher

# An idle start that can add less than this share to a block is not worth measuring.
_NEGLIGIBLE = 0.02
_LEAST_BATCHES, _MOST_LONE_STEPS = 3, 3


class Blocks:
    """A real loop prepares a batch while the GPU works on the last one, but a block begins with an
    idle GPU. A single step has the same idle start, so the difference between the two has none."""

    def __init__(self, watcher: Watcher, run_until: Callable[[goals.Goal], Totals]) -> None:
        self._watcher, self._run_until = watcher, run_until
        self._lone_seconds: list[float] = []

    def begin_trial(self) -> None:
        self._lone_seconds.clear()

    def run(self, timer: Timer, full: LoopStep, batches: int) -> Totals:
        """Empty or short once the program has ended."""
        if not self._overlaps(timer, full, batches):
            return self._without_new_shapes(goals.block(timer, full, batches))
        # The first follows the longest pause, after which a GPU's clocks have dropped.
        for _ in range((len(self._lone_seconds) < _MOST_LONE_STEPS) + (not self._lone_seconds)):
            lone = self._without_new_shapes(goals.samples(0))
            self._lone_seconds += [lone.seconds] * (lone.samples == full.samples)
        least = max(_LEAST_BATCHES, 2 * full.batches)
        totals = self._without_new_shapes(goals.block(timer, full, max(batches, least)))
        if self._lone_seconds and (steps := totals.samples / full.samples) > 1:
            steady = (totals.seconds - statistics.median_low(self._lone_seconds)) / (steps - 1)
            # The idle start is no longer than a step, whatever the noise says.
            shortest = totals.seconds * steps / (steps + 1)
            idle = max(0.0, totals.seconds - max(steady * steps, shortest))
            totals.seconds, totals.waited = totals.seconds - idle, max(0.0, totals.waited - idle)
        return totals

    def _overlaps(self, timer: Timer, full: LoopStep, batches: int) -> bool:
        if self._watcher.device.info.kind == "cpu" or self._watcher.clock.is_exact:
            return False
        # The first step shows nothing of the later ones.
        shares = [step.preparing / step.seconds for step in timer.history[1:]]
        return statistics.median_low(shares or [1.0]) * full.batches / batches > _NEGLIGIBLE

    def _without_new_shapes(self, goal: goals.Goal) -> Totals:
        """An epoch's short last batch makes a GPU search its kernels, but only once."""
        shapes = self._watcher.shapes
        while True:
            before, totals = shapes.count, self._run_until(goal)
            if shapes.count == before:
                return totals
