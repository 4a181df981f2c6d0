"""Doctor's primitives in TensorFlow."""

from __future__ import annotations

from collections.abc import Callable

import numpy
import tensorflow as tf

from batchfit_probe.backends.tensorflow.devices import TensorFlowDevice
from batchfit_probe.interfaces import SelfTest
from batchfit_probe.numerics.arrays import product_error
from batchfit_probe.numerics.precision import PRECISIONS


class TensorFlowSelfTest(SelfTest):
    """Multiplies one square matrix by itself."""

    def __init__(self, device: TensorFlowDevice) -> None:
        self._device = device
        side = 512 if device.kind == "cpu" else 2048
        self._product = self._matrix = tf.random.uniform((side, side))

    def allocate(self, size: int) -> None:
        filled = tf.fill([size // 4], 1.0)
        self._device.synchronize()
        del filled

    def multiply(self, times: int) -> None:
        for _ in range(times):
            self._product = tf.matmul(self._matrix, self._matrix)

    def fetch(self) -> None:
        self._product[0, 0].numpy()

    def product(self, dtype: str, side: int) -> Callable[[], object]:
        matrix = tf.cast(tf.random.normal((side, side)), PRECISIONS[dtype].computes_in)
        return lambda: tf.matmul(matrix, matrix)

    def run_dtype(self, dtype: str) -> tuple[str, float]:
        tf.config.experimental.enable_tensor_float_32_execution(dtype == "tf32")
        inputs, weights = numpy.random.default_rng(0).normal(size=(2, 256, 256))
        layer = tf.keras.layers.Dense(256, use_bias=False, dtype=PRECISIONS[dtype].keras_policy)
        layer.build(inputs.shape)
        layer.set_weights([weights])
        output = layer(tf.constant(inputs))
        return output.dtype.name, product_error(output.numpy(), inputs, weights)
