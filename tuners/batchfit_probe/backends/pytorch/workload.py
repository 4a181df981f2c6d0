"""A PyTorch model with its data on one device."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.exporting import Exported, export
from batchfit_probe.backends.pytorch.flops import count_flops
from batchfit_probe.backends.pytorch.lightning import LightningTraining
from batchfit_probe.backends.pytorch.numerics import TorchCheck
from batchfit_probe.backends.pytorch.overlap import overlapped
from batchfit_probe.backends.pytorch.precision import name_of, torch_dtype
from batchfit_probe.backends.pytorch.sources import read_source, synthetic_data
from batchfit_probe.backends.pytorch.steps import Inference, TorchSteps, Training
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import ModelInfo


class TorchWorkload(ModelWorkload[TorchSteps]):
    """One built model serves every precision that has the same type of weights."""

    device: TorchDevice
    model_class = torch.nn.Module, "a torch.nn.Module"
    step_classes, check_class = (LightningTraining, Training, Inference), TorchCheck
    read_source, synthetic_data = staticmethod(read_source), staticmethod(synthetic_data)
    count_samples = staticmethod(batches.count_samples)

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)

    def to_device(self, batch: Any) -> Any:
        return batches.move(batch, self.device.torch_type, self.steps.input_dtype)

    def overlapped_step(self, batch: Any) -> Callable[[], object] | None:
        def step(on_device: Any) -> None:
            self._batch = on_device
            self.compute()
            self.update()

        is_cuda = self.device.torch_type == "cuda"
        return overlapped(batch, self.steps.input_dtype, step) if is_cuda else None

    def flops_per_sample(self) -> float | None:
        # Padding depends on the batch's size; otherwise a few samples cost what many do, each.
        size = self._size if self.data.varies else min(self._size, 4)
        batch = self.to_device(self.batches.typical(size))
        with self.steps.uncompiled():
            return count_flops(lambda: self.steps.compute(batch)) / size or None

    def output_bytes(self) -> int:
        return 0 if self.device.torch_type == "cpu" else super().output_bytes()

    def export(self) -> Exported:
        return export(self.steps.model, self._batch)

    def describe(self) -> ModelInfo:
        model, batch, own = self.steps.model, self._batch, self.steps.factory_dtype
        weights = [p for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
        is_cast = self.steps.precision.weights == "float32" and own != torch.float32
        return self._model_info(
            weights,
            [weight for weight in weights if weight.requires_grad],
            model.modules(),
            batch[0] if isinstance(batch, list | tuple) and len(batch) == 2 else batch,
            cast_from=str(own) if is_cast else None,
            own_dtype=name_of(own),
        )

    def _build(self, precision: Precision) -> Any:
        return self.source.build(torch_dtype(precision.weights))

    def _build_key(self, precision: Precision) -> object:
        return precision.weights or precision.name

    def _compiles(self) -> bool:
        return self.job["compile"]

    def _tensors(self, value: Any) -> list[Any]:
        return [tensor.detach() for tensor in batches.tensors(value)]

    def _to_host(self, value: Any) -> object:
        return batches.move(value, "cpu")
