"""A PyTorch model with its data on one device."""

from __future__ import annotations

import contextlib
import gc
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from batchfit_probe.backends.pytorch import batches, numerics
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.exporting import Exported, export
from batchfit_probe.backends.pytorch.flops import count_flops
from batchfit_probe.backends.pytorch.lightning import (
    LightningTraining,
    attach_trainer,
    lightning_package,
)
from batchfit_probe.backends.pytorch.overlap import overlapped
from batchfit_probe.backends.pytorch.precision import Precision, cast, name_of
from batchfit_probe.backends.pytorch.sources import open_data, synthetic_data
from batchfit_probe.backends.pytorch.steps import Inference, Training
from batchfit_probe.data.base import Data
from batchfit_probe.devices.host_device import host_memory_bytes
from batchfit_probe.interfaces import Workload
from batchfit_probe.numerics import agreement
from batchfit_probe.project.models import building, open_model, require_kind
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, Failure, LoaderSettings, ModelInfo, Note


class TorchWorkload(Workload):
    _steps: Inference
    _precision: Precision
    _data: Data

    def __init__(
        self, job: Job, project: Project, device: TorchDevice, known: DataInfo | None
    ) -> None:
        self._job = job
        self._project = project
        self._device = device
        _seed(job["seed"])
        self._source = open_model(job, project)
        if real := open_data(job, project, self._source, known):
            self._data = real
        self.data = real.info if real else DataInfo()
        self._shapes_run: set[str] = set()
        self._precisions: dict[str, Precision] = {}
        self._verified: set[str] = set()
        self._switches = contextlib.ExitStack()
        self._built_for: Precision | None = None
        self._input_dtype: torch.dtype | None = None
        self._factory_dtype: torch.dtype | None = None
        self._host_batch: Any = None
        self._batch: Any = None
        self._size = self._samples = 0
        self._accumulating = self._unchecked_gradients = False

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        if dtype not in self._precisions:
            self._precisions[dtype] = Precision(dtype, self._device.torch_type)
        self._precision = self._precisions[dtype]
        if self._built_for is None or self._built_for.weights != self._precision.weights:
            self._build()
        self._switches.close()
        self._switches.enter_context(self._precision.active())
        self._size, self._accumulating = batch_size, accumulating
        self._load(self._data.worst(batch_size))
        if self._job["compile"]:
            self._steps.compile(has_fixed_shapes=not self.data.varies)
            self._shapes_run = {str(batches.shapes(self._batch))}

    def warm_up_step(self) -> bool:
        steps, precision = self._steps, self._precision
        had_state, updates = steps.has_state, steps.updates
        is_watched = precision.name not in self._verified and precision.autocast_dtype is not None
        # Watching would break up a compiled graph, so that waits for `check`.
        is_watched = is_watched and not self._job["compile"]
        # Memory is measured in the hungrier order, so that the answer holds for both.
        usual_order, steps.clears_late = steps.clears_late, True
        with precision.verified(steps.is_scripted) if is_watched else contextlib.nullcontext():
            self.compute()
        steps.clears_late = usual_order
        self._verified.add(precision.name)
        if self._accumulating:
            self.compute()
        self.update()
        if not isinstance(steps, Training):
            return not is_watched  # watching turns off fused paths, so those are not warm yet
        if precision.scaler.is_enabled():
            return had_state and steps.updates > updates
        self._unchecked_gradients = True
        return had_state

    def load_typical_batch(self) -> int:
        if self._data.varies:
            self._load(self._data.typical(self._size))
            shapes = str(batches.shapes(self._batch))
            if self._job["compile"] and shapes not in self._shapes_run:
                # A new shape may compile again, which must not be timed.
                self._shapes_run.add(shapes)
                self.compute()
                self.update()
        return self._samples

    def tokens(self) -> int | None:
        return batches.count_tokens(self._host_batch)

    def compute(self) -> None:
        self._steps.compute(self._batch, self._precision)

    def update(self) -> None:
        self._steps.update(self._precision)

    def put(self, batch: Any) -> int:
        self._load(batch)
        return self._samples

    def host_batch(self, batch_size: int) -> Any:
        return self._data.typical(batch_size)

    def stream(self, settings: LoaderSettings | None) -> Iterator[Any]:
        return self._data.stream(self._size, settings)

    def overlapped_step(self, batch: Any) -> Callable[[], object] | None:
        def step(on_device: Any) -> None:
            self._batch = on_device
            self.compute()
            self.update()

        is_cuda = self._device.torch_type == "cuda"
        return overlapped(batch, self._input_dtype, step) if is_cuda else None

    def flops_per_sample(self) -> float | None:
        # Padding depends on the batch's size; otherwise a few samples cost what many do, each.
        size = self._size if self.data.varies else min(self._size, 4)
        batch = self._to_device(self._data.typical(size))
        with self._steps.uncompiled():
            return count_flops(lambda: self._steps.compute(batch, self._precision)) / size or None

    def export(self) -> Exported:
        return export(self._steps.model, self._batch)

    def call(self) -> None:
        self._batch = self._to_device(self._host_batch)
        self.compute()
        self.update()
        batches.move(self._steps.result, "cpu")

    def require_finite(self) -> None:
        if not all(map(numerics.is_finite, batches.tensors(self._steps.result))):
            what = "loss" if self._job["mode"] == "train" else "output"
            raise Failure("numerics", f"the {what} is NaN or infinite in {self._precision.name}")
        if self._unchecked_gradients:
            self._unchecked_gradients = False
            if not all(map(numerics.is_finite, numerics.gradients(self._steps.model))):
                raise Failure("numerics", f"NaN or infinite gradients in {self._precision.name}")

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        self.prepare(batch_size, dtype, accumulating=False)
        self._switches.close()
        self._built_for = None
        check = numerics.Check(self._steps, self._device, self._job["seed"])
        sketch: numerics.Sketch | None = check.finite(self._batch, self._precision)
        check.report_synchronizations()
        if self._job["compile"] and self._precision.autocast_dtype and self._steps.repeatable:
            self._verify_uncompiled(min(batch_size, agreement.CPU_CHECK_SIZE))
        if not self._steps.repeatable:
            return [
                agreement.unchecked("the module optimizes manually, so no step can be repeated")
            ]
        if reference_size is not None and agreement.has_reference(dtype, self._job["compile"]):
            if reference_size != batch_size:
                self._batch = sketch = None
                self._load(self._data.typical(reference_size))
            check.against_fp32(self._batch, self._precision, sketch)
        if reference_size is not None and self._device.kind != "cpu" and dtype != "as-is":
            self._check_against_cpu(check, min(batch_size, agreement.CPU_CHECK_SIZE))
        return check.notes

    def release(self) -> None:
        self._host_batch = self._batch = None
        if hasattr(self, "_data"):
            self._data.release()
        if hasattr(self, "_steps"):
            self._steps.forget()

    def describe(self) -> ModelInfo:
        model, batch = self._steps.model, self._batch
        weights = [p for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
        is_pair = isinstance(batch, list | tuple) and len(batch) == 2
        cast_from = self._factory_dtype if self._precision.weights == torch.float32 else None
        return ModelInfo(
            model_class=f"{type(model).__module__}.{type(model).__qualname__}",
            parameters=sum(p.numel() for p in weights),
            trainable_parameters=sum(p.numel() for p in weights if p.requires_grad),
            input_shapes=batches.shapes(batch[0] if is_pair else batch),
            has_batch_norm=any("BatchNorm" in type(module).__name__ for module in model.modules()),
            cast_from=None if cast_from in (None, torch.float32) else str(cast_from),
            weights=self._source.weights,
            repository=self._source.repository,
            revision=self._source.revision,
            own_dtype=name_of(self._factory_dtype),
        )

    def _build(self) -> None:
        self._built_for = None
        if hasattr(self, "_steps"):
            del self._steps
            gc.collect()
            self._device.empty_cache()
            self._device.reset_peak()
        with building():
            self._steps = self._make_steps(self._make_model())
        self._built_for = self._precision

    def _make_model(self) -> torch.nn.Module:
        _seed(self._job["seed"])
        weights = self._precision.weights
        model: torch.nn.Module = self._source.build(weights)
        require_kind(model, torch.nn.Module, "a torch.nn.Module")
        if not hasattr(self, "_data"):
            self._data = synthetic_data(self._job, self._source, model)
        if lightning_package(model) and self._job["mode"] == "train":
            attach_trainer(model)
        floating = (p.dtype for p in model.parameters() if p.is_floating_point())
        self._factory_dtype = next(floating, torch.float32)
        if weights is not None:
            cast(model, weights)
        # Batches stay as the user made them unless the weights are not plain fp32.
        is_plain = weights in (None, torch.float32) and self._factory_dtype == torch.float32
        self._input_dtype = None if is_plain else weights or self._factory_dtype
        return model.to(self._device.torch_type)

    def _make_steps(self, model: torch.nn.Module) -> Inference:
        if self._job["mode"] == "infer":
            return Inference(model, self._job, self._project)
        kind = LightningTraining if lightning_package(model) else Training
        return kind(model, self._job, self._project)

    def _load(self, batch: Any) -> None:
        self._host_batch = batch
        self._batch = self._to_device(batch)
        self._samples = batches.count_samples(batch, self._size)

    def _to_device(self, batch: Any) -> Any:
        return batches.move(batch, self._device.torch_type, self._input_dtype)

    def _verify_uncompiled(self, size: int) -> None:
        batch = self._to_device(self._data.typical(size))
        with self._steps.uncompiled(), self._precision.verified(False):
            self._steps.compute(batch, self._precision)

    def _check_against_cpu(self, check: numerics.Check, size: int) -> None:
        self._batch = None
        if 16 * sum(p.numel() for p in self._steps.model.parameters()) > host_memory_bytes():
            check.notes.append(
                agreement.unchecked("the model is too large to run on this host's CPU")
            )
            return
        try:
            check.against_cpu(self._data.typical(size))
        except Failure:
            raise
        except Exception as error:  # such as an operator that exists on the GPU only
            cause = classify(error).message[:200]
            check.notes.append(
                agreement.unchecked(f"the comparison with the CPU could not run ({cause})")
            )


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
