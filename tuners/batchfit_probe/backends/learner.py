"""What real training shares between the frameworks."""

from __future__ import annotations

import gc
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.steps import Steps
from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.interfaces import Learner
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunLength, RunPlan

_Steps = TypeVar("_Steps", bound=Steps)


class ModelLearner(Learner, Generic[_Steps]):
    """Each run builds the model anew from the job's seed, so a checkpoint is loaded again."""

    def __init__(self, workload: ModelWorkload[Any]) -> None:
        self.workload = workload

    @property
    def steps(self) -> _Steps:
        steps: _Steps = self.workload.steps
        return steps

    def begin(self, plan: RunPlan) -> OwnOptimizer:
        workload, self.plan = self.workload, plan
        workload.drop_model()
        # What the model has imported would slow every later collection down.
        gc.freeze()
        workload._accumulation = plan.accumulation
        workload.prepare(plan.batch_size, plan.dtype, plan.accumulation > 1)
        workload.forget_model()  # no later trial may find it trained
        own = self._optimizer() if plan.length is None else self._with_schedule(plan.length)
        # Random augmentation must give the same held-out batches each time.
        workload.seed(workload.job["seed"])
        with as_data_errors():
            self.held_out = workload.batches.held_out(
                plan.held_out_samples, plan.held_out_batch_size
            )
        workload.seed(plan.seed)
        self._batches = workload.batches.others(plan.held_out_samples, plan.batch_size, plan.seed)
        return own

    @abstractmethod
    def _optimizer(self) -> OwnOptimizer:
        """As the model was just built with it."""

    @abstractmethod
    def _with_schedule(self, length: RunLength) -> OwnOptimizer:
        """The same, with the schedule that it would have in a run of this length."""

    def _held_out_updates(self) -> list[list[Any]]:
        count, batches = self.plan.accumulation, self.held_out
        return [batches[start : start + count] for start in range(0, len(batches), count)]

    def compute(self) -> None:
        """The gradients of one update, from fresh batches."""
        for batch in self._next_batches():
            self.workload.put(batch)
            self.workload.compute()

    def _next_batches(self) -> Iterator[Any]:
        """Those of one update, in host memory."""
        for _ in range(self.plan.accumulation):
            with as_data_errors():
                batch = next(self._batches)
            yield batch
