"""MindSpore: Cells from `python:` factories, on its CPU, GPU and Ascend targets."""

from __future__ import annotations

import contextlib
import io
import os
import platform
import tempfile
from typing import Any, ClassVar

import mindspore as ms
import numpy
from mindspore import nn, ops

from batchfit_probe.data.array_data import count_samples, flatten, open_data, shapes, split
from batchfit_probe.devices import gpu_driver
from batchfit_probe.devices.host_device import HostCpu, usable_cores
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.numerics import agreement, arrays
from batchfit_probe.project.models import building, open_model, require_kind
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

# `hal` held these calls up to MindSpore 2.4.
_RUNTIME: Any = ms.runtime if hasattr(ms, "set_device") else ms.hal
_HALVES = {"fp16": ms.float16, "bf16": ms.bfloat16}
# Small enough that fp16 gradients do not overflow, so every step reaches the optimizer.
_LOSS_SCALE, _RATE = 128.0, 1e-6
# A graph that fails to compile is dumped here, and otherwise into the user's project.
os.environ.setdefault("MS_OM_PATH", f"{tempfile.gettempdir()}/batchfit-mindspore-{os.getuid()}")


def _select(target: str) -> None:
    ms.set_device(target) if hasattr(ms, "set_device") else ms.set_context(device_target=target)


def _get_past_numpy_2() -> None:
    """Under NumPy 2, MindSpore 2.10's first call with a scalar fails, and later ones work."""
    with contextlib.suppress(SystemError), contextlib.redirect_stderr(io.StringIO()):
        ms.Tensor([0.0]).reshape(-1, 1)


class Cpu(HostCpu):
    def __init__(self) -> None:
        super().__init__()
        _select("CPU")

    @classmethod
    def dtypes(cls) -> dict[str, str]:
        return {"fp32": "native", "fp16": "emulated"}


class Gpu(Device):
    """Memory is its pool's peak reserve, plus the context."""

    kind = "cuda"
    target: ClassVar[str] = "GPU"
    halves: ClassVar[tuple[str, ...]] = ("fp16",)

    def __init__(self) -> None:
        _select(self.target)
        self._context = self._open()
        self.info = self.describe(0)

    def _open(self) -> int:
        """Returns the size of the context."""
        free, total = gpu_driver.Card(self.kind, 0).memory()
        return min(total - free, gpu_driver.LARGEST_CONTEXT)

    @classmethod
    def count(cls) -> int:
        return int(ms.hal.device_count(cls.target)) if ms.hal.is_available(cls.target) else 0

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        card = ms.hal.get_device_properties(index, cls.target)
        dtypes = dict.fromkeys(("fp32", *cls.halves), "native")
        facts = (
            f"{cls.kind}:{index}",
            cls.kind,
            card.name,
            card.total_memory or None,
            None,
            dtypes,
        )
        if cls.kind == "ascend":
            return DeviceInfo(*facts, takes_cap=False)
        return gpu_driver.with_memory(DeviceInfo(*facts, is_capped_once=True))

    def synchronize(self) -> None:
        _RUNTIME.synchronize()

    def set_cap(self, size: int) -> None:
        """It takes one cap, before its first tensor; otherwise the measured peak judges alone."""
        text = f"{(size - self._context) / 2**30:.3f}GB"
        with contextlib.suppress(RuntimeError):
            if hasattr(_RUNTIME, "set_memory"):
                _RUNTIME.set_memory(max_size=text)
            else:
                ms.set_context(max_device_memory=text)

    def reset_peak(self) -> None:
        _RUNTIME.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return self._context + int(
            max(_RUNTIME.max_memory_reserved(), _RUNTIME.max_memory_allocated())
        )

    def held_bytes(self) -> int:
        return int(_RUNTIME.memory_allocated())

    def empty_cache(self) -> None:
        _RUNTIME.empty_cache()


class Ascend(Gpu):
    kind, target, halves = "ascend", "Ascend", ("fp16", "bf16")

    def _open(self) -> int:
        """It gives its size only once it has computed, and then it is too late for a cap."""
        ops.ones(1).asnumpy()
        return 0


def _tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tensors(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_tensors, value))
    return ms.Tensor(value) if hasattr(value, "shape") else value


def _arrays(value: Any) -> list[Any]:
    return [part.float().asnumpy() for part in flatten(value) if isinstance(part, ms.Tensor)]


def _in_dtype(model: Any, dtype: str) -> Any:
    if (half := _HALVES.get(dtype.removesuffix("-true"))) is None:
        return model
    if not dtype.endswith("-true"):
        return ms.amp.auto_mixed_precision(model, "O2", half)
    model.init_parameters_data()
    for weight in filter(ops.is_floating_point, model.get_parameters()):
        weight.set_dtype(half)
    return model.to_float(half)


class _Loss(nn.Cell):  # type: ignore[misc]
    def __init__(self, model: Any, name: str, own: Any, scale: float) -> None:
        super().__init__(auto_prefix=False)
        self.model, self.kind, self.own, self.scale = model, name, own, scale

    def construct(self, batch: Any) -> Any:
        if self.own is not None:
            return self.own(self.model, batch) * self.scale
        inputs, named, targets = batch
        output = self.model(*inputs, **named)
        output = tuple(output.values()) if isinstance(output, dict) else output
        output = output[0] if isinstance(output, (tuple, list)) else output
        return self.compare(output.astype(ms.float32), targets) * self.scale

    def compare(self, output: Any, targets: Any) -> Any:
        if targets is None:
            return output.square().mean()
        is_float = ops.is_floating_point(targets)
        if self.kind == "mse" or (self.kind == "auto" and is_float):
            return ops.mse_loss(output, targets.astype(ms.float32).reshape(output.shape))
        if output.shape[-1] == 1:
            targets = targets.astype(ms.float32).reshape(output.shape)
            return (ops.softplus(output) - output * targets).mean()
        if is_float:
            return -(ops.log_softmax(output) * targets.astype(ms.float32)).sum(-1).mean()
        if output.ndim > 2 and output.shape[:-1] != targets.shape:  # a class for each pixel
            output = ops.moveaxis(output, 1, -1)
        logits = output.reshape(-1, output.shape[-1])
        return ops.cross_entropy(logits, targets.astype(ms.int32).reshape(-1))


class _Training(nn.Cell):  # type: ignore[misc]
    def __init__(self, loss: _Loss, optimizer: Any) -> None:
        super().__init__(auto_prefix=False)
        self.loss, self.optimizer, self.scale = loss, optimizer, loss.scale
        self.differentiate = ms.value_and_grad(loss, None, optimizer.parameters)

    def construct(self, batch: Any) -> Any:
        loss, gradients = self.differentiate(batch)
        if self.scale != 1:
            gradients = tuple([gradient / self.scale for gradient in gradients])
        return loss / self.scale, gradients


class _Step(_Training):
    def construct(self, batch: Any) -> Any:
        loss, gradients = super().construct(batch)
        self.optimizer(gradients)
        return loss, None


class CellWorkload(Workload):
    _result: Any = None
    _sums: Any = None
    _model: Any = None

    def __init__(self, job: Job, project: Project, device: Device, known: DataInfo | None) -> None:
        self._job, self._project, self._device, self._dtype = job, project, device, ""
        _get_past_numpy_2()
        self._source, self._data = open_model(job, project), open_data(job, project, known)
        self.data = self._data.info

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        if dtype != self._dtype:
            self._build(dtype, self._job["compile"])
        self._size, self._accumulating = batch_size, accumulating
        self._sums, self._steps_run = None, 0
        self.put(self._data.worst(batch_size))
        self._shapes_run = {str(shapes(self._host_batch))}

    def warm_up_step(self) -> bool:
        super().warm_up_step()
        self._steps_run += 1
        return self._steps_run > 1

    def load_typical_batch(self) -> int:
        if self._data.varies:
            self.put(self._data.typical(self._size))
            if (found := str(shapes(self._host_batch))) not in self._shapes_run:
                self._shapes_run.add(found)
                self.compute()  # a new shape may be compiled, which must not be timed
        return count_samples(self._host_batch, self._size)

    def put(self, batch: Any) -> int:
        self._host_batch, whole = batch, _tensors(batch)
        self._inputs, self._named, targets = parts = split(whole)
        if targets is None and self._job["loss"] == "cross_entropy":
            raise refusal("bad_loss", "cross_entropy needs targets; add them, or use loss: mse")
        self._batch = whole if ":" in self._job["loss"] else parts
        return count_samples(batch, self._size)

    def compute(self) -> None:
        if self._job["mode"] == "infer":
            self._result = self._model(*self._inputs, **self._named)
            return
        step = self._gradients if self._accumulating else self._step
        self._result, gradients = step(self._batch)
        if self._result.size != 1:
            raise refusal(
                "bad_loss", f"the loss must be a scalar, not of shape {self._result.shape}"
            )
        if self._accumulating:
            self._sums = tuple(map(ops.add, self._sums, gradients)) if self._sums else gradients

    def update(self) -> None:
        if self._sums:
            self._step.optimizer(self._sums)
            self._sums = None

    def call(self) -> None:
        self.put(self._host_batch)
        super().call()
        _arrays(self._result)

    def require_finite(self) -> None:
        if not all(map(arrays.is_finite, _arrays(self._result))):
            raise Failure("numerics", f"the result is NaN or infinite in {self._dtype}")

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        self._dtype = ""
        self.prepare(reference_size or batch_size, dtype, accumulating=False)
        weights, sketch = _arrays(list(self._model.get_parameters())), self._sketch()
        if broken := [name for name, values in sketch.items() if not arrays.is_finite(values)]:
            raise Failure("numerics", f"NaN or infinite {' and '.join(broken)} in {dtype}")
        if reference_size and agreement.has_reference(dtype, self._job["compile"]):
            standard = agreement.against_fp32(dtype, self._job["compile"])
            self._build("fp32", is_graph=False)
            self._dtype = ""
            expected = self._sketch(weights)
            disturbed = arrays.disturbed(weights, standard.rounding)
            errors = arrays.relative_errors(sketch, expected)
            standard.require(
                errors, lambda: arrays.relative_errors(self._sketch(disturbed), expected)
            )
        is_cpu = self._device.kind == "cpu"
        return [] if is_cpu else [agreement.unchecked("MindSpore keeps a process on one device")]

    def release(self) -> None:
        self._result = self._sums = self._host_batch = self._batch = None
        self._inputs, self._named = (), {}

    def describe(self) -> ModelInfo:
        model, kind = self._model, self._class
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}",
            sum(w.size for w in model.get_parameters() if ops.is_floating_point(w)),
            sum(weight.size for weight in model.trainable_params()),
            shapes([self._inputs, self._named]),
            any("BatchNorm" in type(cell).__name__ for _, cell in model.cells_and_names()),
        )

    def _build(self, dtype: str, is_graph: bool) -> None:
        job, self._dtype, self._model = self._job, "", None
        ms.set_seed(job["seed"])
        with building():
            require_kind(model := self._source.build(None), nn.Cell, "a mindspore.nn.Cell")
            # Only now, since the user's code often sets a mode too.
            ms.set_context(mode=ms.GRAPH_MODE if is_graph else ms.PYNATIVE_MODE)
            self._class, self._model = type(model), _in_dtype(model, dtype)
            self._model.set_train(job["mode"] == "train")
            if job["mode"] == "train":
                own = self._project.function(job["loss"]) if ":" in job["loss"] else None
                loss = _Loss(self._model, job["loss"], own, _LOSS_SCALE if dtype == "fp16" else 1)
                optimizer = self._optimizer(job["optimizer"])
                self._step, self._gradients = _Step(loss, optimizer), _Training(loss, optimizer)
        self._dtype = dtype

    def _optimizer(self, name: str) -> Any:
        if ":" not in name:
            kind = {"adamw": nn.AdamWeightDecay, "adam": nn.Adam, "sgd": nn.SGD}[name]
            return kind(self._model.trainable_params(), _RATE, *[0.9] * (name == "sgd"))
        if not isinstance(made := self._project.function(name)(self._model), nn.Optimizer):
            raise refusal("bad_optimizer", f"{name} must return a mindspore.nn.Optimizer")
        return made

    def _sketch(self, weights: list[Any] | None = None) -> arrays.Sketch:
        for weight, values in zip(self._model.get_parameters(), weights or (), strict=False):
            weight.set_data(ms.Tensor(values).astype(weight.dtype))
        # Dropout masks depend on the dtype, even from one seed.
        for _, cell in self._model.cells_and_names():
            if "Dropout" in type(cell).__name__:
                cell.set_train(False)
        if self._job["mode"] == "infer":
            return {"outputs": arrays.thin(_arrays(self._model(*self._inputs, **self._named)))}
        found = zip(("loss", "gradients"), self._gradients(self._batch), strict=True)
        return {name: arrays.thin(_arrays(value)) for name, value in found}


class _SelfTest(SelfTest):
    def __init__(self) -> None:
        _get_past_numpy_2()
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
        half = _HALVES.get(dtype.removesuffix("-true"))
        output = (layer.to_float(half) if half else layer)(ms.Tensor(inputs))
        exact = inputs.astype("float64") @ weights.T
        return str(output.dtype).lower(), arrays.relative_error(_arrays(output)[0], exact)


class MindSpore(Framework):
    def runtime(self) -> Runtime:
        return Runtime("mindspore", ms.__version__, platform.python_version(), usable_cores())

    def device_kinds(self) -> dict[str, type[Device]]:
        return {"ascend": Ascend, "cuda": Gpu, "cpu": Cpu}

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        return CellWorkload(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        return _SelfTest()
