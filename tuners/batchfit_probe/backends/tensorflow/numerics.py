"""TensorFlow's hooks for the numerics check."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from batchfit_probe.backends.check import NumericsCheck, is_random
from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.numerics import arrays
from batchfit_probe.numerics.agreement import Tensors
from batchfit_probe.numerics.precision import FP32
from batchfit_probe.protocol.messages import Note

_RATES = ("dropout", "recurrent_dropout", "_dropout", "drop_path_rate")


class KerasCheck(NumericsCheck):
    """A built model keeps its policy and its device, so each reference is a new one."""

    _evaluate: Any
    # None leaves everything on the device that was opened.
    _place: str | None = None

    def run(self, batch: Any, size: int, reference_size: int | None) -> list[Note]:
        self._weights = self._workload.steps.model.get_weights()
        self._trace(self._is_compiled)
        return super().run(batch, size, reference_size)

    def evaluate(self, batch: Any, loss_scale: float) -> Tensors:
        self._workload.steps.model.set_weights(self._weights)
        compat.reset_states(self._workload.steps.model)
        with tf.device(self._place):
            results = self._evaluate(self._workload.to_device(batch), tf.constant(loss_scale))
        return self._workload.read(results)

    def use_fp32(self, is_exact: bool, on_cpu: bool) -> None:
        self._evaluate = None  # it holds the old model
        self._place = "CPU:0" if on_cpu else None
        with tf.device(self._place):
            self._workload.rebuild(FP32)
        if is_exact:
            tf.config.experimental.enable_tensor_float_32_execution(False)
            for layer in compat.layers_of(self._workload.steps.model):
                if isinstance(layer, tf.keras.layers.BatchNormalization):
                    layer.trainable = False
        self._trace(use_xla=False)

    def use_uncompiled(self) -> None:
        self._trace(use_xla=False)

    def disturb(self, rounding: float) -> None:
        self._weights = arrays.disturbed(self._weights, rounding)

    def _trace(self, use_xla: bool) -> None:
        for layer in compat.layers_of(self._workload.steps.model):
            names = ("rate", "stddev", *_RATES) if is_random(layer) else _RATES
            for name in names:
                if isinstance(vars(layer).get(name), float):
                    setattr(layer, name, 0.0)
        self._evaluate = tf.function(self._workload.steps.evaluate, jit_compile=use_xla)
