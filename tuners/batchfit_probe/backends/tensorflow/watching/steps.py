"""Hooks the parts of a step: the calls of models, the tapes' gradients and the optimizers."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import tensorflow as tf
from tensorflow.python.data.ops import structured_function

from batchfit_probe.backends import keras_parts
from batchfit_probe.backends.tensorflow.watching.datasets import DatasetHooks
from batchfit_probe.backends.tensorflow.watching.graphs import (
    Action,
    Applied,
    Call,
    Gradient,
    Graphs,
)
from batchfit_probe.backends.tensorflow.watching.hooking import (
    arrays_in,
    hook,
    shape_of,
    variable_of,
)
from batchfit_probe.backends.tensorflow.watching.starting_point import StartingPoint
from batchfit_probe.loops.events import Backward, Forward, OptimizerMade, Updated
from batchfit_probe.loops.watcher import Watcher
from batchfit_probe.protocol.messages import refusal

# The module that the events name for weights that are in no layer.
PLAIN_WEIGHTS = 0

_LOOP_IN_GRAPH = (
    "the script updates its weights in a loop inside a tf.function, so no single step returns to "
    "Python to be timed; take @tf.function off the function that holds the loop, and put it on "
    "the function that makes one step. For a few updates on one batch, use Python's range"
)


class StepHooks:
    """They record only outermost calls. Within the loops of Keras they record nothing, and only
    serve the starting point."""

    def __init__(self, watcher: Watcher, numbers: Iterator[int]) -> None:
        # The Keras layers that ran, and the weights that got a gradient, by their ids.
        self.layers: dict[int, Any] = {}
        self.trained: dict[int, Any] = {}
        self.is_in_keras_loop = False
        self.start = StartingPoint(watcher.losses, watcher.sketch) if watcher.losses else None
        self.datasets = DatasetHooks(watcher, self._is_watching, numbers)
        self.graphs = Graphs(watcher, self._is_watching, self._record, self._refuse_loop)
        self._watcher = watcher
        self._is_inside = self._is_in_pipeline = False
        # Each optimizer with the line that made it, and how many of them were recorded.
        self._optimizers: list[tuple[Any, str]] = []
        self._announced = 0
        self._used = keras_parts.UsedOptimizers(watcher)
        self._applied: Counter[int] = Counter()
        self._unscaled: Any = None

    def install(self) -> None:
        self.datasets.install()
        self.graphs.install()
        hook(tf.GradientTape, "gradient", self._gradient)
        hook(structured_function.StructuredFunctionWrapper, "__init__", self._trace_pipeline)
        self._watch_optimizer(tf.compat.v1.train.Optimizer)
        for owner, names in (
            (tf, ("matmul", "einsum", "tensordot")),
            (tf.linalg, ("matmul",)),
            (tf.nn, ("conv1d", "conv2d", "conv3d", "embedding_lookup")),
            (tf.Tensor, ("__matmul__",)),
            (tf.Variable, ("__rmatmul__",)),
        ):
            for name in names:
                hook(owner, name, self._use_weights)

    def watch_keras(self, keras: ModuleType) -> None:
        hook(keras.layers.Layer, "__call__", self._call_layer)
        optimizers, scaler = keras.optimizers, keras.mixed_precision.LossScaleOptimizer
        if hasattr(optimizers.Optimizer, "apply"):
            self._watch_optimizer(optimizers.Optimizer, "apply")
            hook(scaler, "apply", self._apply)
            for kind in (optimizers.Optimizer, scaler):
                hook(kind, "scale_loss", self._scale)
            return
        for kind in (optimizers.Optimizer, optimizers.legacy.Optimizer):
            self._watch_optimizer(kind)
        for kind in scaler.__subclasses__():
            hook(kind, "apply_gradients", self._apply_gradients)
            hook(kind, "get_scaled_loss", self._scale)

    def idle_optimizers(self) -> list[str]:
        """The lines that made those of a loop of the program's own that never stepped."""
        own = (pair for pair in self._optimizers if self._announced and pair[1])
        return [where for optimizer, where in own if id(optimizer) not in self._applied]

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        watcher = self._watcher
        before = self._is_inside, watcher.is_inside
        self._is_inside = watcher.is_inside = True
        try:
            yield
        except Exception as error:
            watcher.listener.raised(error)
            raise
        finally:
            self._is_inside, watcher.is_inside = before

    def _is_watching(self) -> bool:
        return not (self._is_inside or self.is_in_keras_loop or self._is_in_pipeline)

    def _frozen(self) -> StartingPoint | None:
        return self.start if self.start and self.start.holds else None

    def _watch_optimizer(self, kind: type, method: str = "apply_gradients") -> None:
        hook(kind, "__init__", self._new_optimizer)
        hook(kind, method, self._apply if method == "apply" else self._apply_gradients)

    def _trace_pipeline(self, original: Any, *args: Any, **keys: Any) -> None:
        before, self._is_in_pipeline = self._is_in_pipeline, True
        try:
            original(*args, **keys)
        finally:
            self._is_in_pipeline = before

    def _call_layer(self, original: Any, layer: Any, /, *args: Any, **keys: Any) -> Any:
        if self._is_inside or self._is_in_pipeline:
            return original(layer, *args, **keys)
        inputs = arrays_in((args, list(keys.values())))
        if any("KerasTensor" in type(part).__name__ for part in inputs):
            with self.unwatched():
                return original(layer, *args, **keys)
        return self._forward(layer, inputs, lambda: original(layer, *args, **keys))

    def _use_weights(self, original: Any, *args: Any, **keys: Any) -> Any:
        """Stands for the call of a model that has no layers."""
        if self._is_inside or self._is_in_pipeline:
            return original(*args, **keys)
        operands = [*args, *keys.values()]
        inputs = [part for part in operands if variable_of(part) is None]
        if len(inputs) == len(operands) or not (inputs := arrays_in(inputs)):
            return original(*args, **keys)
        return self._forward(None, inputs, lambda: original(*args, **keys))

    def _forward(self, layer: Any, inputs: list[Any], run: Any) -> Any:
        watcher, has_gradients = self._watcher, self.graphs.is_under_tape
        if frozen := self._frozen():
            frozen.round_weights()
        is_watching, is_eager = self._is_watching(), tf.executing_eagerly()
        where, start = self.graphs.place() if is_watching else 0, 0.0
        if is_watching:
            watcher._before_model()
            start = watcher.clock.now() if has_gradients else watcher.clock.before(where)
        with self.unwatched():
            result = run()
        if layer is not None and id(layer) not in self.layers:
            # Only now are its weights sure to exist.
            if not layer.weights:
                return result
            self.layers[id(layer)] = layer
        if frozen and has_gradients:
            frozen.add("outputs", result)
        module = PLAIN_WEIGHTS if layer is None else id(layer)
        call = Call(module, where, tuple(map(shape_of, inputs)), has_gradients)
        if is_watching and is_eager:
            self._record([call], start)
        elif is_watching:
            self.graphs.note_call(call, inputs)
        return result

    def _scale(self, original: Any, optimizer: Any, loss: Any) -> Any:
        scaled = original(optimizer, loss)
        self._unscaled = (scaled, loss) if self.start else None
        return scaled

    def _gradient(
        self, original: Any, tape: Any, target: Any, sources: Any, *args: Any, **keys: Any
    ) -> Any:
        found = map(variable_of, tf.nest.flatten(sources))
        weights = [weight for weight in found if weight is not None]
        # The gradient of an input belongs to the loss, as in a penalty or an attack.
        if self._is_inside or not weights or self._watcher.trains is False:
            return original(tape, target, sources, *args, **keys)
        is_by_hand = not self._optimizers
        if not self.is_in_keras_loop:
            in_loop = is_by_hand and not tf.executing_eagerly() and self.graphs.is_in_loop()
            if self._is_in_pipeline or in_loop:
                self._refuse_loop()
            self._begin_training()
        with self.unwatched():
            gradients = original(tape, target, sources, *args, **keys)
        self.trained.update((id(weight), weight) for weight in weights)
        loss = self._loss_of(target) if self.start else None
        # The same in every trace and without one, and another for a GAN's second model.
        where = hash(tuple(shape_of(weight) for weight in weights))
        if frozen := self._frozen():
            frozen.add("loss", loss)
            assert self._watcher.losses is not None
            self._watcher.losses.backward_places.add(where)
            if is_by_hand:
                frozen.look_at(tf.nest.flatten(gradients))
                self._end_sketched_step()
                gradients = tf.nest.map_structure(_zeroed, gradients)
        if self._is_watching() and tf.executing_eagerly():
            self._record([Gradient(where, None if loss is None else float(loss))], 0.0)
        elif self._is_watching():
            self.graphs.note_gradient(where, loss)
        return gradients

    def _begin_training(self) -> None:
        """Loading a model makes an optimizer too, so one counts only from here on."""
        watcher = self._watcher
        watcher._before_model()
        watcher.trains = True
        while self._announced < len(self._optimizers):
            self._announced += 1
            watcher.listener.record(OptimizerMade(watcher.clock.now()))

    def _loss_of(self, target: Any) -> Any:
        """A tape takes the gradient of its targets' sum."""
        pair, self._unscaled = self._unscaled, None
        parts = tf.nest.flatten(pair[1] if pair and pair[0] is target else target)
        total = tf.add_n([tf.reduce_sum(tf.cast(part, tf.float32)) for part in parts])
        return total / max((keras_parts.accumulation(o) for o, _ in self._optimizers), default=1)

    def _new_optimizer(self, original: Any, optimizer: Any, *args: Any, **keys: Any) -> None:
        original(optimizer, *args, **keys)
        if "LossScale" not in type(optimizer).__name__:
            self._optimizers.append((optimizer, _caller()))
            with tf.init_scope(), self.unwatched():
                self._used.note_made(optimizer)

    def _apply(self, original: Any, optimizer: Any, grads: Any, *args: Any, **keys: Any) -> Any:
        return self._update(optimizer, grads, lambda: original(optimizer, grads, *args, **keys))

    def _apply_gradients(
        self, original: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **keys: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        gradients = [gradient for gradient, _ in pairs]
        return self._update(optimizer, gradients, lambda: original(optimizer, pairs, *args, **keys))

    def _update(self, optimizer: Any, gradients: Any, run: Any) -> Any:
        if self._is_inside or self._watcher.trains is False:
            return run()
        if self._used.is_new(optimizer):
            with tf.init_scope(), self.unwatched():
                self._used.note_used(optimizer)
        result, is_skipped, frozen = None, False, self._frozen()
        if frozen:
            scale = keras_parts.loss_scale(optimizer) * keras_parts.accumulation(optimizer)
            is_skipped = not frozen.look_at(gradients, scale)
            assert self._watcher.losses is not None
            self._watcher.losses.stepped.add(id(optimizer))
        # After an overflow, a scaler only lowers its scale.
        if not frozen or (is_skipped and hasattr(optimizer, "inner_optimizer")):
            with self.unwatched():
                result = run()
        if not self._is_watching():
            if frozen and self._completes_update(Applied(optimizer, is_skipped)):
                self._end_sketched_step(is_skipped)
            return result
        self._begin_training()
        if tf.executing_eagerly():
            self._record([Applied(optimizer, is_skipped)], 0.0)
        else:
            self.graphs.note_update(optimizer)
        return result

    def _end_sketched_step(self, is_skipped: bool = False) -> None:
        if self._watcher.sketch and self._frozen():
            self._watcher.sketch.end_step(is_skipped)

    def _record(self, actions: list[Action], start: float) -> None:
        """Those of one eager call or of one graph, which began at `start` and has just ended."""
        watcher = self._watcher
        clock, record = watcher.clock, watcher.listener.record
        trains = not all(isinstance(action, Call) for action in actions)
        self.datasets.release(for_good=trains or not watcher.trains)
        for action in actions:
            if isinstance(action, Call):
                ended = start if trains else clock.now() if watcher.trains else clock.after_step()
                record(Forward(start, ended, *action, in_training_mode=action.has_gradients))
                start = ended
            elif isinstance(action, Gradient):
                if watcher.losses and action.loss is not None:
                    watcher.losses.add(action.loss)
                record(Backward(start := clock.after_backward(), action.place))
            elif self._completes_update(action):
                self._end_sketched_step(action.is_skipped)
                keras_parts.note_update(watcher, action.optimizer)
                record(Updated(start := clock.after_step(), action.is_skipped))

    def _completes_update(self, applied: Applied) -> bool:
        key = id(keras_parts.unwrapped(applied.optimizer))
        self._applied[key] += not applied.is_skipped
        return applied.is_skipped or not self._applied[key] % keras_parts.accumulation(
            applied.optimizer
        )

    def _refuse_loop(self) -> NoReturn:
        self._watcher.listener.fail(refusal("no_steps", _LOOP_IN_GRAPH))


def _zeroed(gradient: Any) -> Any:
    if isinstance(gradient, tf.IndexedSlices):
        values = tf.zeros_like(gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return None if gradient is None else tf.zeros_like(gradient)


def _caller() -> str:
    """The program's line that is making an optimizer; empty if Keras does that for a model."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("_new_optimizer", "wrapper", "__init__"):
        frame = frame.f_back
    file = Path(frame.f_code.co_filename)
    return "" if "site-packages" in file.parts else f"{file.name}:{frame.f_lineno}"
