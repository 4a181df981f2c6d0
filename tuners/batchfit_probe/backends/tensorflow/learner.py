"""Real training of a Keras model, through the step that was timed."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from batchfit_probe.backends.learner import ModelLearner
from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.steps import Training
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan


class KerasLearner(ModelLearner[Training]):
    """The model has one optimizer, whose schedule was replaced by its peak."""

    def _optimizer(self) -> OwnOptimizer:
        if self.steps.optimizer is None:
            cause = "this model compiles itself, so it has no one learning rate to race"
            raise refusal("unsupported", f"{cause}; use another objective")
        inner = self._inner()
        rate = float(f"{float(inner.learning_rate.numpy()):.6g}")
        return OwnOptimizer(type(inner).__name__, rate if self.steps.has_own_optimizer else None)

    def begin(self, plan: RunPlan) -> OwnOptimizer:
        if plan.accumulation > 1:
            fix = "give the optimizer its gradient_accumulation_steps instead"
            raise refusal("unsupported", f"Keras takes no baseline.accumulation_steps; {fix}")
        own = super().begin(plan)
        self._rate: float | None = None
        self._loss = tf.function(self.steps.loss_of, reduce_retracing=True)
        return own

    def step(self, learning_rate: float) -> None:
        if learning_rate != self._rate:
            self._inner().learning_rate.assign(learning_rate)
            self._rate = learning_rate
        self.compute()

    def held_out_loss(self) -> float:
        batches = map(self.workload.to_device, self.held_out)
        with _batch_statistics(self.steps.model):
            return statistics.fmean(float(self._loss(batch)) for batch in batches)

    def _inner(self) -> Any:
        return getattr(self.steps.optimizer, "inner_optimizer", self.steps.optimizer)


@contextlib.contextmanager
def _batch_statistics(model: Any) -> Iterator[None]:
    """BatchNormalization's moving statistics lag by hundreds of steps, and most for the sizes that
    take few, so each held-out batch is normalised by its own."""

    def as_in_training(call: Any, *args: Any, **keys: Any) -> Any:
        return call(*args, **keys | {"training": True})

    kind = tf.keras.layers.BatchNormalization
    norms = [(x, x.call, x.momentum) for x in compat.layers_of(model) if isinstance(x, kind)]
    for layer, call, _ in norms:
        vars(layer).update(call=partial(as_in_training, call), momentum=1.0)
    try:
        yield
    finally:
        for layer, call, momentum in norms:
            vars(layer).update(call=call, momentum=momentum)
