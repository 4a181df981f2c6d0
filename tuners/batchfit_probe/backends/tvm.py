"""Apache TVM: inference of PyTorch and ONNX models, compiled for each batch size and dtype."""

from __future__ import annotations

import contextlib
import platform
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy
import tvm
from tvm import relax

from batchfit_probe import registry
from batchfit_probe.data import array_data
from batchfit_probe.devices import gpu_driver
from batchfit_probe.devices.host_device import HostCpu, HostDevice, usable_cores
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.numerics import agreement, arrays
from batchfit_probe.project.models import ModelSource, open_model
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    DataInfo,
    DeviceInfo,
    Failure,
    ModelInfo,
    Note,
    Runtime,
    refusal,
)


class Cpu(HostCpu):
    @classmethod
    def dtypes(cls) -> dict[str, str]:
        return {"fp32": "native", "fp16": super().dtypes()["fp16"]}

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        return replace(super().describe(index), not_automatic=("fp16-true",))


class Metal(Cpu):
    kind = "metal"

    @classmethod
    def count(cls) -> int:
        return int(tvm.runtime.enabled(cls.kind) and tvm.device(cls.kind).exist)

    def synchronize(self) -> None:
        tvm.device(self.kind).sync()


class Cuda(HostDevice):
    """TVM has no peak counter and no cap. Its pool never shrinks, so the driver's count serves."""

    kind = "cuda"

    def __init__(self) -> None:
        self.info, self._card = self.describe(0), gpu_driver.Card(self.kind, 0)
        self._peak = 0

    @classmethod
    def count(cls) -> int:
        is_built = tvm.runtime.enabled(cls.kind)
        return next(
            index for index in range(99) if not (is_built and tvm.device(cls.kind, index).exist)
        )

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        name, dtypes = tvm.device(cls.kind, index).device_name, {"fp32": "native", "fp16": "native"}
        info = DeviceInfo(
            f"{cls.kind}:{index}", cls.kind, name, None, None, dtypes, takes_cap=False
        )
        return replace(gpu_driver.with_memory(info), not_automatic=("fp16-true",))

    def synchronize(self) -> None:
        tvm.device(self.kind).sync()

    def reset_peak(self) -> None:
        """What a trial leaves in the pool makes the tuner start a new probe."""
        self._peak = 0

    def peak_bytes(self) -> int:
        self._peak = max(self._peak, self.held_bytes())
        return self._peak

    def held_bytes(self) -> int:
        return (self.info.free_memory_bytes or 0) - self._card.memory().free


class Rocm(Cuda):
    kind = "rocm"


class Program(NamedTuple):
    """A model in Relax at one size, a batch for it, and the source's own way to its outputs."""

    module: Any
    inputs: list[Any]
    reference: Callable[[], list[Any]]


class _FromTorch:
    def __init__(self, job: Job, project: Project, known: DataInfo | None) -> None:
        try:
            framework = registry.resolve(registry.backends()["torch"].implementation)()
        except ModuleNotFoundError as error:
            raise registry.missing_extra(error, "torch") from None
        self._workload = framework.workload(job, project, framework.open_device("cpu"), known)
        self.data, self.describe = self._workload.data, self._workload.describe

    def program(self, size: int, dtype: str) -> Program:
        from tvm.relax.frontend.torch import from_exported_program

        self._workload.prepare(size, dtype if dtype == "as-is" else "fp32", False)
        with _translating("torch.export"):
            exported, inputs, reference = self._workload.export()
        with _translating("TVM"):
            return Program(
                from_exported_program(exported, keep_params_as_input=True), inputs, reference
            )


class OnnxFile(ModelSource):
    def build(self, dtype: Any) -> Any:
        import onnx

        try:
            return onnx.load(self.project.loaded(self.name))
        except Exception as error:  # protobuf has errors of its own
            raise refusal("bad_model", f"{self.name} is not an ONNX model ({error})") from None


class _FromOnnx:
    def __init__(self, job: Job, project: Project, known: DataInfo | None) -> None:
        self._model = open_model(job, project).build(None)
        _inline_shapes(self._model.graph)
        weights = {tensor.name for tensor in self._model.graph.initializer}
        self._inputs = {
            i.name: i.type.tensor_type for i in self._model.graph.input if i.name not in weights
        }
        self._data = array_data.open_data(
            job, project, known, self._own_inputs(job["dataset"]["sequence_length"])
        )
        self.data = replace(self._data.info, loader=None)

    def program(self, size: int, dtype: str) -> Program:
        import onnxruntime
        from tvm.relax.frontend.onnx import from_onnx

        if (fixed := next(iter(self._inputs.values())).shape.dim[0].dim_value) not in (0, size):
            raise refusal("bad_model", f"its batch size is fixed at {fixed}; export a dynamic axis")
        named = array_data.split(batch := self._data.worst(size))[1]
        is_named = named.keys() >= self._inputs.keys()
        given = [named[name] for name in self._inputs] if is_named else array_data.flatten(batch)
        if len(given) < len(self._inputs):
            raise refusal("bad_dataset", f"the model takes {', '.join(self._inputs)}; give each")
        feed = {
            name: numpy.asarray(a, _element(t))
            for (name, t), a in zip(self._inputs.items(), given, strict=False)
        }
        self._shapes = array_data.shapes(feed)
        with _translating("TVM"):
            module = from_onnx(
                self._model, dict(zip(feed, self._shapes, strict=True)), keep_params_in_input=True
            )

        def reference() -> list[Any]:
            return list(
                onnxruntime.InferenceSession(self._model.SerializeToString()).run(None, feed)
            )

        return Program(module, list(feed.values()), reference)

    def describe(self) -> ModelInfo:
        count = sum(int(numpy.prod(tensor.dims)) for tensor in self._model.graph.initializer)
        return ModelInfo(f"onnx.{self._model.graph.name}", count, 0, self._shapes, False)

    def _own_inputs(self, length: int | None) -> list[dict[str, Any]] | None:
        found = [
            {
                "shape": [dim.dim_value or length for dim in kind.shape.dim[1:]],
                "dtype": _element(kind).name,
            }
            for kind in self._inputs.values()
        ]
        return None if any(None in spec["shape"] for spec in found) else found


def _inline_shapes(graph: Any) -> None:
    """TVM needs shapes and axes as constants, where exporters store them among the weights."""
    from onnx import TensorProto, helper

    for tensor in [t for t in graph.initializer if t.data_type == TensorProto.INT64]:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        for listed in [entry for entry in graph.input if entry.name == tensor.name]:
            graph.input.remove(listed)
        graph.initializer.remove(tensor)


def _element(tensor_type: Any) -> Any:
    import onnx

    return onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)


@contextlib.contextmanager
def _translating(tool: str) -> Iterator[None]:
    try:
        yield
    except (AssertionError, NotImplementedError, tvm.error.OpNotImplemented) as error:
        if not re.search("[Uu]nsupported|not supported", str(error)):
            raise
        cause = " ".join(str(error).split())[:300]
        message = f"{tool} cannot translate this model ({cause}); replace that operator"
        raise refusal("unsupported_operator", message) from None


def _compiled(module: Any, place: Any) -> Callable[..., Any]:
    target = tvm.target.Target.from_device(place)
    executable = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
    return relax.VirtualMachine(executable, place)["main"]  # type: ignore[no-any-return]


def _fetched(result: Any) -> list[Any]:
    return (
        [result.numpy()]
        if hasattr(result, "numpy")
        else [a for part in result for a in _fetched(part)]
    )


def _difference(outputs: list[Any], reference: list[Any]) -> float:
    if [output.size for output in outputs] != [output.size for output in reference]:
        return 1
    if any(map(arrays.is_floating, reference)):
        return arrays.relative_error(arrays.thin(outputs), arrays.thin(reference))
    # Classes or ids, which are either the same or not.
    return max(float(numpy.mean(a.flat != b.flat)) for a, b in zip(outputs, reference, strict=True))


class CompiledWorkload(Workload):
    _result: Any = ()

    def __init__(self, job: Job, project: Project, device: Device, known: DataInfo | None) -> None:
        kind = _FromOnnx if job["model"]["source"].startswith("onnx:") else _FromTorch
        self._source, self._place = kind(job, project, known), tvm.device(device.kind)
        # Shapes are fixed when it is compiled, so every batch is as large as the largest.
        self.data = replace(self._source.data, loader=None)

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        if dtype.endswith("-true"):
            raise Failure("unsupported", "TVM's importers do not take cast weights; use fp16")
        start, self._size, self._dtype = time.perf_counter(), batch_size, dtype
        self._program = self._source.program(batch_size, dtype)
        module, weights = relax.frontend.detach_params(self._program.module)
        module = relax.transform.DecomposeOpsForInference()(module)
        if dtype == "fp16":
            module = relax.transform.ToMixedPrecision(out_dtype="float32")(module)
        self._run = _compiled(module, self._place)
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

    def require_finite(self) -> None:
        if not all(map(arrays.is_finite, _fetched(self._result))):
            raise Failure("numerics", f"the output is NaN or infinite in {self._dtype}")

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


class _SelfTest(SelfTest):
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
        kind, matrix = f"float{dtype[2:4]}", numpy.random.default_rng(0).normal(size=(256, 256))
        output = self._squaring(kind)(tvm.runtime.tensor(matrix.astype(kind), self._place)).numpy()
        return output.dtype.name, arrays.relative_error(output, matrix @ matrix)

    def _squaring(self, kind: str) -> Callable[..., Any]:
        builder, matrix = (
            relax.BlockBuilder(),
            relax.Var("matrix", relax.TensorType((256, 256), kind)),
        )
        with builder.function("main", [matrix]):
            builder.emit_func_output(builder.emit(relax.op.matmul(matrix, matrix)))
        return _compiled(builder.get(), self._place)


class Tvm(Framework):
    def preload(self, job: Job) -> None:
        if job and not job["model"]["source"].startswith("onnx:"):
            with contextlib.suppress(ModuleNotFoundError):  # reported when it is needed
                import_module("torch._dynamo")
                import_module("tvm.relax.frontend.torch")

    def runtime(self) -> Runtime:
        return Runtime("tvm", tvm.__version__, platform.python_version(), usable_cores())

    def device_kinds(self) -> dict[str, type[Device]]:
        return {"cuda": Cuda, "rocm": Rocm, "metal": Metal, "cpu": Cpu}

    def open_device(self, kind: str) -> Device | None:
        if kind in self.device_kinds() and not tvm.runtime.enabled(
            target := kind.replace("cpu", "llvm")
        ):
            fix = f"build TVM with USE_{target.upper()}, or pick another device"
            if kind == "cuda":
                fix = f"install the driver, CUDA's runtime and apache-tvm[cuda], or {fix}"
            raise refusal("missing_target", f"this build of TVM has no {target} target; {fix}")
        return super().open_device(kind)

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        return CompiledWorkload(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        return _SelfTest(device)
