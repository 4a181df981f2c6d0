"""The first steps of a test of training, which change no weight and drop nothing out.

They run eagerly. A graph that was traced then would keep its dropout off for good.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import resource_variable_ops

from batchfit_probe.backends.tensorflow.watching.hooking import hook
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.sketching import StepSketch

_DIRECTIONS = 64


class StartingPoint:
    """Make it before the program runs."""

    def __init__(self, losses: Losses, sketch: StepSketch | None) -> None:
        self._losses, self._sketch = losses, sketch
        self._rounding = sketch.plan.rounding if sketch else 0.0
        self._noise = np.random.default_rng(0)
        # The variables that have yet to get their noise; None once a model has run.
        self._exact: list[weakref.ref[Any]] | None = []
        hook(type(tf.function(print)), "__call__", self._call_function)
        hook(tf.data.Dataset, "shuffle", self._shuffle)
        hook(tf.nn, "dropout", self._drop_out)
        for name in ("stateless_dropout", "general_dropout"):
            hook(tf.nn.experimental, name, self._drop_out)
        if self._rounding:
            hook(resource_variable_ops.ResourceVariable, "__init__", self._new_variable)

    @property
    def holds(self) -> bool:
        return self._losses.is_frozen and bool(tf.executing_eagerly())

    def round_weights(self) -> None:
        """Call it before a model runs. Weights that it builds then get their noise at once."""
        waiting, self._exact = self._exact or [], None
        for reference in waiting:
            if (variable := reference()) is not None:
                self._round(variable)

    def add(self, quantity: str, tensors: object) -> None:
        if self._sketch:
            self._sketch.add(quantity, filter(np.size, _arrays(tf.nest.flatten(tensors))))

    def look_at(self, gradients: Iterable[Any], scale: float = 1.0) -> bool:
        """In the place of an update. False if the gradients have overflowed."""
        arrays = [array / scale for array in _arrays(gradients)]
        if not all(np.isfinite(array).all() for array in arrays) and scale != 1:
            return False
        self._losses.gradient = self._losses.gradient + _projected(arrays)
        if self._sketch:
            self._sketch.add("gradients", filter(np.size, arrays))
        return True

    def _call_function(self, original: Any, function: Any, *args: Any, **keys: Any) -> Any:
        if not self.holds:
            return original(function, *args, **keys)
        # As in a trace, the function gets tensors.
        given = [
            tf.convert_to_tensor(value, spec.dtype) if isinstance(spec, tf.TensorSpec) else value
            for value, spec in zip(args, function.input_signature or (), strict=False)
        ]
        args = (*given, *map(_as_tensors, args[len(given) :]))
        return function.python_function(*args, **{k: _as_tensors(v) for k, v in keys.items()})

    def _shuffle(
        self,
        original: Any,
        dataset: Any,
        buffer_size: Any,
        seed: Any = None,
        *args: Any,
        **keys: Any,
    ) -> Any:
        """A pipeline takes its seed as it is built, which is before the weights exist."""
        seed = self._losses.later_seed % 2**31 if seed is None else seed
        return original(dataset, buffer_size, seed, *args, **keys)

    def _drop_out(self, original: Any, *args: Any, **keys: Any) -> Any:
        if not self.holds:
            return original(*args, **keys)
        return tf.convert_to_tensor(args[0] if args else keys["x"])

    def _new_variable(self, original: Any, variable: Any, *args: Any, **keys: Any) -> None:
        original(variable, *args, **keys)
        if not (variable.dtype.is_floating and tf.executing_eagerly()):
            return
        if self._exact is None:
            self._round(variable)
        else:
            self._exact.append(weakref.ref(variable))

    def _round(self, variable: Any) -> None:
        value = variable.numpy()
        # A single number is a rate, a loss scale or a metric.
        if np.ndim(value):
            noise = 1 + self._rounding * self._noise.standard_normal(value.shape)
            variable.assign((value.astype(np.float64) * noise).astype(value.dtype))


def _as_tensors(value: Any) -> Any:
    if not any(isinstance(part, np.ndarray) for part in tf.nest.flatten(value)):
        return value
    return tf.nest.map_structure(
        lambda part: tf.constant(part) if isinstance(part, np.ndarray) else part, value
    )


def _arrays(tensors: Iterable[Any]) -> list[Any]:
    """In float32. What has no such values is empty, so that the others keep their places."""
    dense = (
        tf.convert_to_tensor(part) if isinstance(part, tf.IndexedSlices | tf.Variable) else part
        for part in (getattr(tensor, "_value", tensor) for tensor in tensors)
    )
    return [
        part.numpy().astype(np.float32)
        if isinstance(part, tf.Tensor) and part.dtype.is_floating
        else np.zeros(0, np.float32)
        for part in dense
    ]


def _projected(arrays: Iterable[Any]) -> Any:
    """On fixed random directions, which keep distances roughly as they are."""
    total, signs = np.zeros(_DIRECTIONS), np.random.default_rng(0)
    for array in arrays:
        padded = np.pad(np.ravel(array), (0, -array.size % _DIRECTIONS)).reshape(-1, _DIRECTIONS)
        total += (signs.integers(2, size=len(padded)) * 2 - 1).astype(np.float32) @ padded
    return total
