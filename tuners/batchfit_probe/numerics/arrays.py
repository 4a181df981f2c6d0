"""NumPy batches and comparisons, for the frameworks that take their data as arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from batchfit_probe.numerics import agreement

# A thin sample of each quantity: outputs, loss, gradients.
Sketch = dict[str, Any]


class Synthetic:
    def __init__(self, inputs: Sequence[dict[str, Any]], seed: int) -> None:
        self._inputs = inputs
        self.random = numpy.random.default_rng(seed)

    def inputs(self, size: int) -> Any:
        """An array, a tuple of them, or a dict when all have names."""
        arrays = [self._array(spec, size) for spec in self._inputs]
        if all(spec.get("name") for spec in self._inputs):
            return {spec["name"]: array for spec, array in zip(self._inputs, arrays, strict=True)}
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _array(self, spec: dict[str, Any], size: int) -> Any:
        shape, dtype = (size, *spec["shape"]), spec.get("dtype", "float32")
        if "float" in dtype:
            values = self.random.random(shape, numpy.float32)
            return values if dtype == "bfloat16" else values.astype(dtype, copy=False)
        if spec.get("high") is None:
            # Ones are valid both as ids and as a mask.
            return numpy.ones(shape, dtype)
        return self.random.integers(spec["high"], size=shape).astype(dtype)


def is_floating(array: Any) -> bool:
    return "float" in array.dtype.name


def is_finite(array: Any) -> bool:
    """Minus infinity passes outside a loss: masked logits hold it on purpose."""
    if not is_floating(array) or not array.size:
        return True
    largest = float(array.max())
    return math.isfinite(largest) or (largest < 0 and array.ndim > 0)


def thin(arrays: Iterable[Any]) -> Any:
    """Evenly spaced values, weighted so that the norm matches that of the whole."""
    parts = [numpy.zeros(0)]
    for array in filter(is_floating, arrays):
        stride = agreement.stride(array.size)
        parts.append(array.reshape(-1)[::stride].astype("float64") * math.sqrt(stride))
    return numpy.concatenate(parts)


def relative_error(found: Any, expected: Any) -> float:
    kept = numpy.isfinite(expected)
    distance = numpy.linalg.norm(found.astype("float64")[kept] - expected[kept])
    return float(distance / max(float(numpy.linalg.norm(expected[kept])), 1e-12))


def relative_errors(sketch: Sketch, reference: Sketch) -> agreement.Errors:
    # Shapes differ when the values decide them, as in a detector's boxes.
    return {
        name: relative_error(sketch[name], expected)
        for name, expected in reference.items()
        if expected.size and sketch[name].shape == expected.shape
    }


def disturbed(arrays: Iterable[Any], rounding: float) -> list[Any]:
    random = numpy.random.default_rng(0)
    return [
        (array * random.normal(1, rounding, array.shape)).astype(array.dtype)
        if is_floating(array)
        else array
        for array in arrays
    ]
