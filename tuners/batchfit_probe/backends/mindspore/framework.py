"""MindSpore, as a framework of the probe."""

from __future__ import annotations

from pathlib import Path

import mindspore as ms
import numpy
from mindspore import nn, ops

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.mindspore.devices import Ascend, Cpu, Gpu, work_around_numpy_2
from batchfit_probe.backends.mindspore.workload import CellWorkload
from batchfit_probe.devices.gpu_driver import missing_libraries
from batchfit_probe.interfaces import Device, SelfTest
from batchfit_probe.numerics.arrays import product_error
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import GpuSupport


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

    def _gpu_support(self) -> GpuSupport:
        plugins = Path(ms.__file__).parent.glob("lib/plugin/libmindspore_gpu.so.*")
        if not (built := sorted(plugin.name.partition(".so.")[2] for plugin in plugins)):
            return GpuSupport([])
        missing = missing_libraries(("libcudart.so.11.0", "libcublas.so.11", "libcudnn.so.8"))
        return GpuSupport(["cuda"], cuda=built[-1], missing_libraries=missing)
