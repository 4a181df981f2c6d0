"""MindSpore: Cells from `python:` factories, on its CPU, GPU and Ascend targets."""

from __future__ import annotations

import contextlib
import io
import platform
from typing import Any, ClassVar

import mindspore as ms
import numpy
from mindspore import nn, ops

from batchfit_probe import agreement, arrays
from batchfit_probe.array_data import count_samples, flatten, open_data, shapes
from batchfit_probe.host_device import HostCpu, usable_cores
from batchfit_probe.interfaces import Device, Framework, Job, SelfTest, Workload
from batchfit_probe.messages import DataInfo, DeviceInfo, Failure, ModelInfo, Note, Runtime, refusal
from batchfit_probe.models import building, open_model, require_kind
from batchfit_probe.project import Project

# `hal` held these calls up to MindSpore 2.4.
_RUNTIME: Any = ms.runtime if hasattr(ms, "set_device") else ms.hal
_HALVES = {"fp16": ms.float16, "bf16": ms.bfloat16}
# Small enough that fp16 gradients do not overflow, so every step reaches the optimizer.
_LOSS_SCALE, _RATE = 128.0, 1e-6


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
        self.info = self.describe(0)
        self._context = min(
            2**30, (self.info.total_memory_bytes or 0) - (self.info.free_memory_bytes or 0)
        )

    @classmethod
    def count(cls) -> int:
        return int(ms.hal.device_count(cls.target)) if ms.hal.is_available(cls.target) else 0

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        card = ms.hal.get_device_properties(index, cls.target)
        dtypes = dict.fromkeys(("fp32", *cls.halves), "native")
        free = getattr(card, "free_memory", card.total_memory)
        facts = (card.name, card.total_memory, free, dtypes)
        return DeviceInfo(f"{cls.kind}:{index}", cls.kind, *facts, is_capped_once=True)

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
        self.model, self.is_mse, self.own, self.scale = model, name == "mse", own, scale

    def construct(self, inputs: Any, targets: Any) -> Any:
        if self.own is not None:
            batch = (inputs[0] if len(inputs) == 1 else inputs, targets)
            return self.own(self.model, batch) * self.scale
        output = self.model(*inputs)
        output = (output[0] if isinstance(output, tuple) else output).astype(ms.float32)
        if targets is None:
            return output.square().mean() * self.scale
        if self.is_mse or ops.is_floating_point(targets):
            return (
                ops.mse_loss(output, targets.astype(ms.float32).reshape(output.shape)) * self.scale
            )
        logits = output.reshape(-1, output.shape[-1])
        return ops.cross_entropy(logits, targets.astype(ms.int32).reshape(-1)) * self.scale


class _Training(nn.Cell):  # type: ignore[misc]
    def __init__(self, loss: _Loss, optimizer: Any) -> None:
        super().__init__(auto_prefix=False)
        self.loss, self.optimizer, self.scale = loss, optimizer, loss.scale
        self.differentiate = ms.value_and_grad(loss, None, optimizer.parameters)

    def construct(self, inputs: Any, targets: Any) -> Any:
        loss, gradients = self.differentiate(inputs, targets)
        if self.scale != 1:
            gradients = tuple([gradient / self.scale for gradient in gradients])
        return loss / self.scale, gradients


class _Step(_Training):
    def construct(self, inputs: Any, targets: Any) -> Any:
        loss, gradients = super().construct(inputs, targets)
        self.optimizer(gradients)
        return loss, None


class CellWorkload(Workload):
    _result: Any = None
    _sums: Any = None
    _model: Any = None

    def __init__(self, job: Job, project: Project, device: Device, known: DataInfo | None) -> None:
        self._job, self._project, self._device, self._dtype = job, project, device, ""
        ms.set_context(mode=ms.GRAPH_MODE if job["compile"] else ms.PYNATIVE_MODE)
        _get_past_numpy_2()
        self._source, self._data = open_model(job, project), open_data(job, project, known)
        self.data = self._data.info

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        if dtype != self._dtype:
            self._build(dtype)
        self._size, self._accumulating, self._sums, self._steps_run = (
            batch_size,
            accumulating,
            None,
            0,
        )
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
        parts = batch if isinstance(batch, list | tuple) else [batch]
        *inputs, targets = parts if len(parts) > 1 else (*parts, None)
        self._host_batch, self._inputs = batch, tuple(map(ms.Tensor, flatten(inputs)))
        self._targets = None if targets is None else ms.Tensor(targets)
        return count_samples(batch, self._size)

    def compute(self) -> None:
        if self._job["mode"] == "infer":
            self._result = self._model(*self._inputs)
            return
        step = self._gradients if self._accumulating else self._step
        self._result, gradients = step(self._inputs, self._targets)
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
            ms.set_context(mode=ms.PYNATIVE_MODE)
            self._build("fp32")
            expected = self._sketch(weights)
            disturbed = arrays.disturbed(weights, standard.rounding)
            errors = arrays.relative_errors(sketch, expected)
            standard.require(
                errors, lambda: arrays.relative_errors(self._sketch(disturbed), expected)
            )
        is_cpu = self._device.kind == "cpu"
        return [] if is_cpu else [agreement.unchecked("MindSpore keeps a process on one device")]

    def release(self) -> None:
        self._result = self._sums = self._host_batch = self._targets = None
        self._inputs = ()

    def describe(self) -> ModelInfo:
        model, kind = self._model, self._class
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}",
            sum(w.size for w in model.get_parameters() if ops.is_floating_point(w)),
            sum(weight.size for weight in model.trainable_params()),
            shapes(self._inputs),
            any("BatchNorm" in type(cell).__name__ for _, cell in model.cells_and_names()),
        )

    def _build(self, dtype: str) -> None:
        job, self._dtype, self._model = self._job, "", None
        ms.set_seed(job["seed"])
        with building():
            require_kind(model := self._source.build(None), nn.Cell, "a mindspore.nn.Cell")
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
            return {"outputs": arrays.thin(_arrays(self._model(*self._inputs)))}
        found = zip(
            ("loss", "gradients"), self._gradients(self._inputs, self._targets), strict=True
        )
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
