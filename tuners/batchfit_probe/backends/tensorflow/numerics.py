"""Checks that a fast setting also computes the right thing."""

from __future__ import annotations

from typing import Any

import numpy
import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.steps import Inference
from batchfit_probe.numerics import agreement, arrays
from batchfit_probe.protocol.messages import Failure

_FIRST_SCALE = 2.0**15
_RATES = ("dropout", "recurrent_dropout", "_dropout", "drop_path_rate")


def to_arrays(value: Any) -> list[Any]:
    found = tf.nest.flatten(value, expand_composites=True)
    return [numpy.asarray(part.numpy()) for part in found if isinstance(part, tf.Tensor)]


def finite_sketch(steps: Inference, batch: Any, dtype: str, use_xla: bool) -> arrays.Sketch:
    """One step's results, after any overflow that loss scaling would ride out."""
    _turn_off_dropout(steps.model)
    evaluate = tf.function(steps.results, jit_compile=use_xla)
    scale = _FIRST_SCALE if dtype == "fp16" else 1.0
    for _ in range(agreement.MAX_SCALE_HALVINGS):
        results = {
            name: to_arrays(part) for name, part in evaluate(batch, tf.constant(scale)).items()
        }
        sketch = {name: arrays.thin(found) for name, found in results.items()}
        broken = [name for name, found in results.items() if not all(map(arrays.is_finite, found))]
        if not broken and not numpy.isfinite(sketch.get("gradients", 0)).all():
            broken = ["gradients"]
        if broken != ["gradients"] or dtype != "fp16":
            break
        scale /= 2
    if broken:
        raise Failure("numerics", f"NaN or infinite {' and '.join(broken)} in {dtype}")
    return sketch


def compare(
    sketch: arrays.Sketch, reference: Inference, batch: Any, standard: agreement.Standard
) -> None:
    """`reference` has the weights that gave `sketch`, in fp32."""
    _turn_off_dropout(reference.model)
    evaluate = tf.function(reference.results, jit_compile=False)

    def run() -> arrays.Sketch:
        results = evaluate(batch, tf.constant(1.0))
        return {name: arrays.thin(to_arrays(part)) for name, part in results.items()}

    def disturbed() -> agreement.Errors:
        model = reference.model
        model.set_weights(arrays.disturbed(model.get_weights(), standard.rounding))
        return arrays.relative_errors(run(), expected)

    expected = run()
    standard.require(arrays.relative_errors(sketch, expected), disturbed)


def _turn_off_dropout(model: Any) -> None:
    """Dropout masks depend on the dtype and device, even from one seed."""
    for layer in compat.layers_of(model):
        names = ("rate", *_RATES) if "Dropout" in type(layer).__name__ else _RATES
        for name in names:
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)
