"""MindSpore, as a framework of the probe."""

from __future__ import annotations

import mindspore as ms
import numpy
from mindspore import nn, ops

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.mindspore.devices import Ascend, Cpu, Gpu, work_around_numpy_2
from batchfit_probe.backends.mindspore.workload import CellWorkload
from batchfit_probe.interfaces import Device, SelfTest
from batchfit_probe.numerics.arrays import product_error
from batchfit_probe.numerics.precision import PRECISIONS


class _SelfTest(SelfTest):
    """Doctor's primitives in MindSpore."""

    def __init__(self, device: Device) -> None:
        work_around_numpy_2()
        self._product = self._matrix = ms.Tensor(numpy.ones((512, 512), "float32"))

    def allocate(self, size: int) -> None:
        ops.ones(size // 4, ms.float32)[0].asnumpy()

    def multiply(self, times: int) -> None:
        for _ in range(times):
            self._product = ops.matmul(self._matrix, self._matrix)

    def fetch(self) -> None:
        self._product.asnumpy()

    def run_dtype(self, dtype: str) -> tuple[str, float]:
        inputs, weights = numpy.random.default_rng(0).normal(size=(2, 256, 256)).astype("float32")
        layer = nn.Dense(256, 256, ms.Tensor(weights), has_bias=False)
        output = layer.to_float(getattr(ms, str(PRECISIONS[dtype].computes_in)))(ms.Tensor(inputs))
        return str(output.dtype).lower(), product_error(output.float().asnumpy(), inputs, weights.T)


class MindSpore(BuiltInFramework):
    """MindSpore's parts."""

    name, version = "mindspore", ms.__version__
    device_classes, workload_class, self_test_class = (Ascend, Gpu, Cpu), CellWorkload, _SelfTest
