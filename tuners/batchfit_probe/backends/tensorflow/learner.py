"""Real training of a Keras model, through the step that was timed."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy
import tensorflow as tf

from batchfit_probe.backends.learner import ModelLearner
from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.steps import Training
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunLength, RunPlan

_DIRECTIONS = 64


class KerasLearner(ModelLearner[Training]):
    """The model has one optimizer. For a race, its schedule was replaced by its peak."""

    _has_schedule = False

    def _optimizer(self) -> OwnOptimizer:
        if self.steps.optimizer is None:
            cause = "this model compiles itself, so it has no one learning rate to set"
            raise refusal("unsupported", f"{cause}; use another objective")
        inner = self._inner()
        rate = float(f"{float(inner.learning_rate.numpy()):.6g}")
        return OwnOptimizer(type(inner).__name__, rate if self.steps.has_own_optimizer else None)

    def _with_schedule(self, length: RunLength) -> OwnOptimizer:
        own = self._optimizer()
        self._has_schedule = compat.has_schedule(self._inner())
        return replace(own, has_fixed_schedule=self._has_schedule)

    def begin(self, plan: RunPlan) -> OwnOptimizer:
        own = super().begin(plan)
        self.steps.accumulation = plan.accumulation
        self._rate: float | None = None
        self._loss = tf.function(self.steps.loss_of, reduce_retracing=True)
        return own

    def step(self, learning_rate: float) -> None:
        if learning_rate != self._rate and not self._has_schedule:
            self._inner().learning_rate.assign(learning_rate)
            self._rate = learning_rate
        self.compute()
        self.workload.update()

    def held_out_loss(self) -> float:
        batches = map(self.workload.to_device, self.held_out)
        with _batch_statistics(self.steps.model):
            return statistics.fmean(float(self._loss(batch)) for batch in batches)

    def held_out_gradient(self) -> list[float]:
        if not self.steps.repeatable:
            return []
        batches = map(self.workload.to_device, self.held_out)
        with _batch_statistics(self.steps.model):
            each = [_projected(self.steps.gradients_of(batch)) for batch in batches]
        return list(numpy.mean(each, 0).tolist()) if numpy.isfinite(each).all() else []

    def _inner(self) -> Any:
        return getattr(self.steps.optimizer, "inner_optimizer", self.steps.optimizer)


def _projected(gradients: list[Any]) -> Any:
    """On fixed random directions, which keep distances roughly as they are."""
    total, signs = numpy.zeros(_DIRECTIONS), numpy.random.default_rng(0)
    for gradient in gradients:
        flat = numpy.asarray(gradient, numpy.float32).ravel()
        rows = numpy.pad(flat, (0, -len(flat) % _DIRECTIONS)).reshape(-1, _DIRECTIONS)
        total += signs.choice(numpy.array([-1, 1], numpy.float32), len(rows)) @ rows
    return total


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
