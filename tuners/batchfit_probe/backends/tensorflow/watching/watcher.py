"""Joins the hooks for a TensorFlow program, and describes the models that they saw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf

from batchfit_probe.backends import keras_parts
from batchfit_probe.backends.tensorflow.watching.fit import KerasLoops
from batchfit_probe.backends.tensorflow.watching.hooking import hook, place, variable_of
from batchfit_probe.backends.tensorflow.watching.steps import StepHooks
from batchfit_probe.hooks import after_import
from batchfit_probe.loops.averaging import VALUES_READ, Copies, Values, copies_of, rows_read
from batchfit_probe.loops.events import Epoch, Saved
from batchfit_probe.loops.watcher import RunListener, Watcher, dtype_named
from batchfit_probe.protocol.messages import ModelInfo


class TensorFlowWatcher(Watcher):
    """A program may use the loops of Keras, loops of its own, or both."""

    loop_modules = (
        *("keras.src.backend.tensorflow.trainer", "keras.src.engine.training"),
        *("keras.engine.training", "tf_keras.src.engine.training"),
    )

    def install(self) -> None:
        numbers = itertools.count(1)
        self.shapes.is_told_before = False
        self._steps = StepHooks(self, numbers)
        self._loops = KerasLoops(self, self._steps, numbers)
        self._is_saving = False
        self._steps.install()
        for owner, name in (
            (tf.train.Checkpoint, "save"),
            (tf.train.Checkpoint, "write"),
            (tf.train.CheckpointManager, "save"),
        ):
            hook(owner, name, self._save)
        hook(tf.saved_model, "save", self._export)
        # Keras 2 has its whole interface only under TensorFlow's name.
        self._watch_keras(tf.keras if keras.__version__.startswith("2.") else keras)
        after_import("tf_keras", self._watch_keras)

    def see_whole_run(self, listener: RunListener) -> None:
        self.whole_run, self._steps.graphs.counts_tracing = listener, True

    def weight_copies(self) -> Copies:
        trained = self._trainable()

        def read(variable: Any) -> Values:
            rows = variable[-rows_read(variable.shape) :]
            return tuple(tf.reshape(rows, [-1])[:VALUES_READ].numpy().tolist())

        def is_other(variable: Any) -> bool:
            # One that a graph returns from an assignment cannot be read outside it.
            is_plain = type(variable).__name__ != "_UnreadVariable" and variable.shape.rank
            return bool(is_plain and variable.dtype.is_floating) and id(variable) not in trained

        return copies_of(list(trained.values()), tf.Variable, is_other, read)

    def skip_batches(self, epoch: Epoch, count: int) -> None:
        self._loops.skip(epoch, count)
        self._steps.datasets.skip(epoch, count)

    def split_batches(self, size: int) -> None:
        self._steps.datasets.part_size = size

    def unused_parts(self) -> list[str]:
        return [f"the optimizer of {at} never stepped" for at in self._steps.idle_optimizers()]

    def trainable_parameters(self) -> int:
        return len(self._trainable())

    def has_frozen_weights(self) -> bool:
        return keras_parts.has_frozen_layers(self.models())

    def seed(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)

    def has_finite_loss(self) -> bool:
        """A graph keeps its loss to itself, but one that is no number spreads to the weights."""
        if self._loops.model is not None:
            return not math.isnan(float(self._loops.loss))
        return not any(tf.math.is_nan(tf.reduce_sum(w)) for w in self._steps.trained.values())

    def models(self) -> list[Any]:
        if self._loops.model is not None:
            return [self._loops.model]
        return list(self._steps.layers.values())

    def precision(self, modules: Collection[int]) -> str | None:
        ran = [model for model in self.models() if id(model) in modules]
        if found := keras_parts.precision_of(ran or self.models()):
            return found
        largest = max(self._steps.trained.values(), key=_size, default=None)
        return None if largest is None else dtype_named(largest.dtype.name, largest.dtype.name)

    def other_device(self, modules: Collection[int]) -> str | None:
        weights = self._trainable() or _by_id([w for m in self.models() for w in m.weights])
        is_on_cpu = bool(weights) and all("CPU" in weight.device for weight in weights.values())
        return "cpu" if is_on_cpu and self.device.info.kind != "cpu" else None

    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        models, trained = self.models(), self._trainable()
        weights = _by_id([weight for model in models for weight in model.weights]) | trained
        kind = type(max(models, key=lambda model: len(model.weights), default=None))
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}" if models else "functions",
            sum(map(_size, weights.values())),
            sum(map(_size, trained.values())) if trains else 0,
            input_shapes,
            keras_parts.has_batch_norm(models),
        )

    def _trainable(self) -> dict[int, Any]:
        model = self._loops.model
        return self._steps.trained if model is None else _by_id(model.trainable_weights)

    def _watch_keras(self, module: ModuleType) -> None:
        self._steps.watch_keras(module)
        self._loops.install(module)
        keras_parts.watch_plateaus(self, module)
        for name in ("save", "save_weights", "export"):
            hook(module.Model, name, self._save)
        for owner in (module.models, getattr(module, "saving", None)):
            hook(owner, "save_model", self._save)

    def _save(self, original: Any, *args: Any, **keys: Any) -> Any:
        if self._is_saving:
            return original(*args, **keys)
        start, self._is_saving = self.clock.before(where := place()), True
        try:
            with self._steps.unwatched():
                result = original(*args, **keys)
        finally:
            self._is_saving = False
        self.listener.record(Saved(start, self.clock.now(), where))
        return result

    def _export(self, original: Any, obj: Any, *args: Any, **keys: Any) -> Any:
        """A function can be saved only with all the variables that it uses, ours among them."""
        if self._steps.graphs.variables:
            obj._batchfit_variables = list(self._steps.graphs.variables)
        return self._save(original, obj, *args, **keys)


def _by_id(weights: list[Any]) -> dict[int, Any]:
    return {
        id(variable): variable for variable in map(variable_of, weights) if variable is not None
    }


def _size(weight: Any) -> int:
    return int(math.prod(weight.shape))
