"""Finds the steps of Keras's `fit`, `predict` and `evaluate`."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import keras
import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.hooks import wrap
from batchfit_probe.protocol.learning import OwnOptimizer
from batchfit_probe.protocol.messages import ModelInfo, refusal
from batchfit_probe.scripts.watchers.base import Watcher, dtype_named

_STEPS = {"fit": "train_step", "predict": "predict_step", "evaluate": "test_step"}


class KerasWatcher(Watcher):
    """A step runs as a graph, where sizes are unknown beforehand, so the graph counts them."""

    def install(self) -> None:
        self._model: Any = None
        self._is_running = self._wants_callback = False
        self._counted: set[tuple[int, str]] = set()
        self._counter: Any = None
        self._seen = (0, 0)
        self._shapes: list[list[int]] = []
        self._loss = 0.0
        # The samples of this epoch so far, and the sum of their losses.
        self._epoch = (0, 0.0)
        for name in _STEPS:
            wrap(keras.Model, name, self._loop)
        wrap(keras.callbacks.CallbackList, "__init__", self._add_callback)
        wrap(keras.optimizers.Optimizer, "apply_gradients", self._apply)

    def _loop(self, original: Any, model: Any, *args: Any, **keys: Any) -> Any:
        name = original.__name__
        if self._is_running:
            with self.steps.aside():
                return original(model, *args, **keys)
        if not self.has_run_model:
            self.has_run_model = True
            self.listener.begin()
        if name == "fit" and self.trains is None:
            self.trains, self.lengths = True, []
            self.steps.restart()
        if (name == "fit") != bool(self.trains):
            with self.steps.aside():
                return original(model, *args, **keys)
        self._watch(model, _STEPS[name], args[0] if args else keys.get("x"), keys)
        self._is_running = self._wants_callback = True
        try:
            return original(model, *args, **keys)
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self._is_running = False

    def _watch(self, model: Any, step: str, data: object, keys: dict[str, Any]) -> None:
        self._model = model
        if self.losses and step == "train_step":
            own = compat.without_schedule(model.optimizer)
            rate = float(own.learning_rate.numpy())
            self.losses.optimizer = OwnOptimizer(type(own).__name__, rate, [rate])
        first = next(iter(tf.nest.flatten(data)), None) if isinstance(data, dict | tuple) else data
        if shape := getattr(first, "shape", None):
            self.dataset_size = int(shape[0] * (1 - keys.get("validation_split", 0)))
        layers = [layer for layer in model.layers if layer.weights] or [model]
        self.dtype = dtype_named(layers[0].compute_dtype, layers[0].variable_dtype)
        if self._counter is None:
            self._counter = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        if (id(model), step) not in self._counted:
            self._counted.add((id(model), step))
            original = getattr(model, step)

            def counted(batch: Any) -> Any:
                inputs = [part for part in tf.nest.flatten(batch) if tf.is_tensor(part)]
                self._shapes = [[length or 0 for length in inputs[0].shape]]
                size = tf.shape(inputs[0], out_type=tf.int64)[0]
                self._counter.assign_add(tf.stack([size, 1]))
                return original(batch)

            object.__setattr__(model, step, counted)

    def _add_callback(self, original: Any, own: Any, *args: Any, **keys: Any) -> None:
        if self._is_running and self._wants_callback:
            self._wants_callback = False
            given = args[0] if args else keys.pop("callbacks", None)
            args = ([_Callback(self), *tf.nest.flatten(given or [])], *args[1:])
        original(own, *args, **keys)

    def _apply(self, original: Any, *args: Any, **keys: Any) -> Any:
        if not self._is_running and self.trains is not False:
            cause = "the script trains in a TensorFlow loop of its own, and only `fit` is watched"
            fix = "name its model instead, as python:FILE:FACTORY"
            self.listener.fail(refusal("no_steps", f"{cause}; {fix}"))
        return original(*args, **keys)

    def after_batches(self, logs: Any) -> None:
        samples, batches = map(int, self._counter.numpy())
        new_samples, new_batches = samples - self._seen[0], batches - self._seen[1]
        self._seen = samples, batches
        with contextlib.suppress(KeyError, TypeError):
            self._loss = logs["loss"]
        if new_batches:
            if self.losses and logs and "loss" in logs:
                self.losses.add(self._latest_loss(float(self._loss), new_samples))
            self.size_of([math.ceil(new_samples / new_batches)])
            self.steps.count(new_samples, new_batches)
            self.steps.end_cycle()

    def begin_epoch(self) -> None:
        self._epoch = (0, 0.0)
        self.steps.between_epochs()

    def _latest_loss(self, mean: float, new_samples: int) -> float:
        """Keras logs the mean over the epoch so far."""
        samples, total = self._epoch
        self._epoch = samples + new_samples, mean * (samples + new_samples)
        return (self._epoch[1] - total) / new_samples

    def seed(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)

    def has_finite_loss(self) -> bool:
        return not math.isnan(float(self._loss))

    def models(self) -> list[Any]:
        return [self._model]

    def describe(self) -> ModelInfo:
        model, kind = self._model, type(self._model)
        trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        layers = model._flatten_layers()
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}",
            sum(math.prod(weight.shape) for weight in model.weights),
            trained if self.trains else 0,
            [[*self.lengths, *shape[1:]] for shape in self._shapes],
            any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers),
        )


class _Callback(keras.callbacks.Callback):  # type: ignore[misc]
    """Comes before the script's own, whose work between epochs is left out."""

    def __init__(self, watcher: KerasWatcher) -> None:
        super().__init__()
        self._watcher = watcher

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watcher.after_batches(logs)

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watcher.after_batches(None)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._watcher.trains:
            self._watcher.after_batches(None)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._watcher.begin_epoch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._watcher.steps.between_epochs()
