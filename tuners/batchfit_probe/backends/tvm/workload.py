"""A model that TVM compiles, with its data on one device."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy
import tvm
from tvm import relax

from batchfit_probe.backends.tvm.sources import FromOnnx, FromTorch
from batchfit_probe.data.structures import count_bytes
from batchfit_probe.interfaces import Device, Workload
from batchfit_probe.numerics import agreement
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, Failure, ModelInfo, Note


def compiled(module: Any, place: Any) -> Callable[..., Any]:
    target = tvm.target.Target.from_device(place)
    executable = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
    return relax.VirtualMachine(executable, place)["main"]  # type: ignore[no-any-return]


def _tensors(result: Any) -> list[Any]:
    return [result] if hasattr(result, "numpy") else [t for part in result for t in _tensors(part)]


def _fetched(result: Any) -> list[Any]:
    return [tensor.numpy() for tensor in _tensors(result)]


def _difference(outputs: list[Any], reference: list[Any]) -> float:
    if [output.size for output in outputs] != [output.size for output in reference]:
        return 1
    if any(map(agreement.is_floating, reference)):
        return agreement.relative_error(agreement.thin(outputs), agreement.thin(reference))
    # Classes or ids, which are either the same or not.
    return max(float(numpy.mean(a.flat != b.flat)) for a, b in zip(outputs, reference, strict=True))


class CompiledWorkload(Workload):
    """Compiles anew for each trial, so it keeps no model between them."""

    _result: Any = ()

    def __init__(self, job: Job, project: Project, device: Device, known: DataInfo | None) -> None:
        kind = FromOnnx if job["model"]["source"].startswith("onnx:") else FromTorch
        self._source, self._place = kind(job, project, known), tvm.device(device.kind)
        # Shapes are fixed when it is compiled, so every batch is as large as the largest.
        self.data = replace(self._source.data, loader=None)

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        precision = PRECISIONS[dtype]
        if precision.is_half and not precision.is_mixed:
            raise Failure("unsupported", "TVM's importers do not take cast weights; use fp16")
        start, self._size, self._dtype = time.perf_counter(), batch_size, dtype
        self._program = self._source.program(batch_size, dtype)
        module, weights = relax.frontend.detach_params(self._program.module)
        module = relax.transform.DecomposeOpsForInference()(module)
        if precision.is_mixed:
            module = relax.transform.ToMixedPrecision(out_dtype="float32")(module)
        self._run = compiled(module, self._place)
        self.compile_seconds = time.perf_counter() - start
        self._weights = [weight.copyto(self._place) for weight in weights.get("main", [])]
        self.put(self._program.inputs)

    def load_typical_batch(self) -> int:
        return self._size

    def put(self, batch: Any) -> int:
        self._inputs = [tvm.runtime.tensor(array, self._place) for array in batch]
        return self._size

    def compute(self) -> None:
        self._result = self._run(*self._inputs, *self._weights)

    def call(self) -> None:
        self.put(self._program.inputs)
        self.compute()
        _fetched(self._result)

    def output_bytes(self) -> int:
        return count_bytes(_tensors(self._result))

    def require_finite(self) -> None:
        agreement.require_finite({"outputs": _fetched(self._result)}, self._dtype)

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        self.prepare(reference_size or batch_size, dtype, accumulating=False)
        self.compute()
        self.require_finite()
        if reference_size:
            error = _difference(_fetched(self._result), self._program.reference())
            agreement.against_source(dtype).require({"outputs": error}, lambda: {"outputs": 0})
        return []

    def release(self) -> None:
        for name in ("_program", "_run", "_inputs", "_weights", "_result"):
            vars(self).pop(name, None)

    def describe(self) -> ModelInfo:
        return self._source.describe()
