"""Records the events of Keras's `fit`, `predict` and `evaluate`."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Collection
from typing import Any

import keras
import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.hooks import wrap
from batchfit_probe.loops import events
from batchfit_probe.loops.watcher import Watcher, dtype_named, place
from batchfit_probe.protocol.messages import ModelInfo, refusal
from batchfit_probe.protocol.race_messages import OwnOptimizer

_STEPS = {"fit": "train_step", "predict": "predict_step", "evaluate": "test_step"}


class KerasWatcher(Watcher):
    """A step runs as a graph, where sizes are unknown beforehand, so the graph counts them."""

    loop_modules = (
        *("keras.src.backend.tensorflow.trainer", "keras.src.engine.training"),
        "keras.engine.training",
    )

    def install(self) -> None:
        self._model: Any = None
        self._is_running = self._wants_callback = False
        self._counted: set[tuple[int, str]] = set()
        self._counter: Any = None
        self._seen = (0, 0)
        self._shapes: list[list[int]] = []
        self._loss = 0.0
        # A step is one graph, so an update that is not wanted is undone from these.
        self._start: list[tuple[Any, Any]] = []
        # The samples of this epoch so far, and the sum of their losses.
        self._so_far = (0, 0.0)
        self._numbers = itertools.count(1)
        self._epoch: events.Epoch | None = None
        self._batches, self._began = 0, 0.0
        self._samples: int | None = None
        self._dtype: str | None = None
        for name in _STEPS:
            wrap(keras.Model, name, self._loop)
        wrap(keras.callbacks.CallbackList, "__init__", self._add_callback)
        wrap(keras.optimizers.Optimizer, "apply_gradients", self._apply)

    def see_whole_run(self, on_side_batch: Callable[[], None], scan_seconds: float) -> None:
        def after_batch(original: Any, *args: Any, **keys: Any) -> None:
            original(*args, **keys)
            if self.trains:
                on_side_batch()

        def save(original: Any, *args: Any, **keys: Any) -> Any:
            start, result = self.clock.now(), original(*args, **keys)
            self.listener.record(events.Saved(start, self.clock.now(), place()))
            return result

        for name in ("on_test_batch_end", "on_predict_batch_end"):
            wrap(keras.callbacks.CallbackList, name, after_batch)
        for name in ("save", "save_weights"):
            wrap(keras.Model, name, save)

    def skip_batches(self, epoch: events.Epoch, count: int) -> None:
        self._batches += count

    def trainable_parameters(self) -> int:
        return len(self._model.trainable_weights)

    def has_frozen_weights(self) -> bool:
        layers = self._model._flatten_layers() if self._model else ()
        return any(layer.weights and not layer.trainable for layer in layers)

    def _loop(self, original: Any, model: Any, *args: Any, **keys: Any) -> Any:
        name = original.__name__
        if self._is_running:
            return self._beside_the_steps(original, model, args, keys)
        self._before_model()
        if name == "fit" and self.trains is not False:
            self.trains = True
            self.listener.record(events.OptimizerMade(self.clock.now()))
        if (name == "fit") != bool(self.trains):
            return self._beside_the_steps(original, model, args, keys)
        self._watch(model, _STEPS[name], args[0] if args else keys.get("x"), keys)
        self._is_running = self._wants_callback = True
        try:
            return original(model, *args, **keys)
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self._is_running = False
            self.end_epoch()

    def _beside_the_steps(self, original: Any, model: Any, args: Any, keys: Any) -> Any:
        """`evaluate` is recorded as one batch of another loader, which makes it validation."""
        start, record = self.clock.before(where := place()), self.listener.record
        result = original(model, *args, **keys)
        if original.__name__ == "evaluate":
            other = events.Epoch(number := next(self._numbers), number)
            record(events.Fetched(start, other, 1, 1))
        if self.trains:
            record(events.Forward(start, self.clock.now(), 0, where, (), has_gradients=False))
        if original.__name__ == "evaluate":
            record(events.EpochClosed(self.clock.now(), other))
        return result

    def _watch(self, model: Any, step: str, data: object, keys: dict[str, Any]) -> None:
        self._model = model
        if self.losses and step == "train_step":
            own = compat.without_schedule(model.optimizer)
            rate = float(own.learning_rate.numpy())
            self.losses.optimizer = OwnOptimizer(type(own).__name__, rate, [rate])
        first = next(iter(tf.nest.flatten(data)), None) if isinstance(data, dict | tuple) else data
        shape = getattr(first, "shape", None)
        self._samples = int(shape[0] * (1 - keys.get("validation_split", 0))) if shape else None
        layers = [layer for layer in model.layers if layer.weights] or [model]
        self._dtype = dtype_named(layers[0].compute_dtype, layers[0].variable_dtype)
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
        if not new_batches:
            return
        if self.losses and logs and "loss" in logs:
            self.losses.add(self._latest_loss(float(self._loss), new_samples))
        if self.losses and self.losses.is_frozen:
            for variable, value in self._start:
                variable.assign(value)
        if self._epoch is None:
            self.begin_epoch(None)
        assert self._epoch is not None
        epoch, record, ended = self._epoch, self.listener.record, self.clock.after_step()
        size = math.ceil(new_samples / new_batches)
        shapes = tuple((size, *shape[1:]) for shape in self._shapes)
        # One execution may hold several batches, which it runs without a return to Python.
        for done in range(0, new_samples, size):
            self._batches += 1
            record(events.Fetched(self._began, epoch, min(size, new_samples - done), self._batches))
            if self.trains:
                record(events.Forward(self._began, ended, 0, 0, shapes))
                record(events.Backward(ended, 0))
        record(
            events.Updated(ended)
            if self.trains
            else events.Forward(self._began, ended, 0, 0, shapes, has_gradients=False)
        )
        # The end of an epoch is announced only after its validation.
        if self._batches == epoch.batches:
            self.end_epoch()

    def before_batches(self) -> None:
        if self.losses and self.losses.is_frozen and not self._start:
            own = self._model.optimizer.variables
            variables = [*self._model.weights, *(own() if callable(own) else own)]
            self._start = [(variable, variable.numpy()) for variable in variables]
        self._began = self.clock.now()

    def begin_epoch(self, batches: int | None) -> None:
        self._so_far, self._batches = (0, 0.0), 0
        self._epoch = events.Epoch(next(self._numbers), 0, None, self._samples, batches)
        self.listener.record(events.EpochOpened(self.clock.before(), self._epoch))

    def end_epoch(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch:
            self.listener.record(events.EpochClosed(self.clock.before(), epoch))

    def _latest_loss(self, mean: float, new_samples: int) -> float:
        """Keras logs the mean over the epoch so far."""
        samples, total = self._so_far
        self._so_far = samples + new_samples, mean * (samples + new_samples)
        return (self._so_far[1] - total) / new_samples

    def seed(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)

    def has_finite_loss(self) -> bool:
        return not math.isnan(float(self._loss))

    def models(self) -> list[Any]:
        return [self._model]

    def precision(self, modules: Collection[int]) -> str | None:
        return self._dtype

    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        model, kind = self._model, type(self._model)
        trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        layers = model._flatten_layers()
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}",
            sum(math.prod(weight.shape) for weight in model.weights),
            trained if trains else 0,
            input_shapes,
            any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers),
        )


class _Callback(keras.callbacks.Callback):  # type: ignore[misc]
    """Comes before the script's own, whose work between epochs is left out."""

    def __init__(self, watcher: KerasWatcher) -> None:
        super().__init__()
        self._watcher = watcher

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._watcher.before_batches()

    on_predict_batch_begin = on_test_batch_begin = on_train_batch_begin

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watcher.after_batches(logs)

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watcher.after_batches(None)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._watcher.trains:
            self._watcher.after_batches(None)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._watcher.begin_epoch(self.params.get("steps"))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._watcher.end_epoch()
