"""TVM, as a framework of the probe."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy
import tvm
from tvm import relax

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.tvm.devices import Cpu, Cuda, Metal, Rocm
from batchfit_probe.backends.tvm.workload import CompiledWorkload, compiled
from batchfit_probe.interfaces import Device, SelfTest
from batchfit_probe.numerics.arrays import product_error
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import GpuSupport, refusal


class _SelfTest(SelfTest):
    """Doctor's primitives in TVM."""

    _square: Callable[..., Any]
    _matrix: Any

    def __init__(self, device: Device) -> None:
        self._device, self._place = device, tvm.device(device.kind)

    def allocate(self, size: int) -> None:
        filled = numpy.ones(size, "uint8")
        if self._place != tvm.cpu():
            filled = tvm.runtime.tensor(filled, self._place)
        self._device.peak_bytes()  # a driver counts only what is alive

    def multiply(self, times: int) -> None:
        for _ in range(times):
            self._product = self._square(self._matrix)

    def fetch(self) -> None:
        if not hasattr(self, "_product"):
            self._matrix = self._product = tvm.runtime.tensor(
                numpy.ones((256, 256), "float32"), self._place
            )
            self._square = self._squaring("float32")
        self._product.numpy()

    def run_dtype(self, dtype: str) -> tuple[str, float]:
        kind = str(PRECISIONS[dtype].computes_in)
        matrix = numpy.random.default_rng(0).normal(size=(256, 256))
        output = self._squaring(kind)(tvm.runtime.tensor(matrix.astype(kind), self._place)).numpy()
        return output.dtype.name, product_error(output, matrix, matrix)

    def _squaring(self, kind: str) -> Callable[..., Any]:
        builder = relax.BlockBuilder()
        matrix = relax.Var("matrix", relax.TensorType((256, 256), kind))
        with builder.function("main", [matrix]):
            builder.emit_func_output(builder.emit(relax.op.matmul(matrix, matrix)))
        return compiled(builder.get(), self._place)


class Tvm(BuiltInFramework):
    """TVM's parts."""

    name, version = "tvm", tvm.__version__
    device_classes = (Cuda, Rocm, Metal, Cpu)
    workload_class, self_test_class = CompiledWorkload, _SelfTest

    def preload(self, job: Job) -> None:
        if job and not job["model"]["source"].startswith("onnx:"):
            with contextlib.suppress(ModuleNotFoundError):  # reported when it is needed
                import_module("torch._dynamo")
                import_module("tvm.relax.frontend.torch")

    def _gpu_support(self) -> GpuSupport:
        return GpuSupport([kind for kind in ("cuda", "rocm", "metal") if tvm.runtime.enabled(kind)])

    def open_device(self, kind: str) -> Device | None:
        target = kind.replace("cpu", "llvm")
        if kind in self.device_kinds() and not tvm.runtime.enabled(target):
            fix = f"build TVM with USE_{target.upper()}, or pick another device"
            if kind == "cuda":
                fix = f"install the driver, CUDA's runtime and apache-tvm[cuda], or {fix}"
            raise refusal("missing_target", f"this build of TVM has no {target} target; {fix}")
        return super().open_device(kind)
