"""A sample of one step's results, for comparing two starts of a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from batchfit_probe.numerics.agreement import thin

# Of each quantity, so that a reply stays small.
_MOST_VALUES = 2**16


@dataclass(frozen=True)
class SketchPlan:
    """Which step to sample, and at which weights."""

    # Its index. A later one is taken if a gradient scaler skips this one.
    step: int = 0
    # The relative noise that every weight gets before the model first runs.
    rounding: float = 0.0


@dataclass(frozen=True)
class SketchedStep:
    """`values` has the `outputs`, the `loss` and the `gradients`, as far as they were seen."""

    step: int
    values: dict[str, list[float]]


class StepSketch:
    """The watcher keeps the weights as they start and dropout off, and adds what each step
    computes, without any loss scaling."""

    def __init__(self, plan: SketchPlan) -> None:
        self.plan = plan
        self.result: SketchedStep | None = None
        self._step = 0
        self._values: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, quantity: str, tensors: Iterable[Any]) -> None:
        """Takes NumPy arrays or PyTorch tensors."""
        if self.result is None and self._step >= self.plan.step:
            self._values[quantity] += thin(tensors)

    def end_step(self, is_skipped: bool = False) -> None:
        if self.result is None and self._step >= self.plan.step and not is_skipped:
            values = {n: own[:: len(own) // _MOST_VALUES | 1] for n, own in self._values.items()}
            self.result = SketchedStep(self._step, values)
        self._step += 1
        self._values.clear()
