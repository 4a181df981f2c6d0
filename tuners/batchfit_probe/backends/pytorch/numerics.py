"""PyTorch's hooks for the numerics check."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from batchfit_probe.backends.check import FEW_SAMPLES, NumericsCheck, is_random
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.precision import cast, tf32, verified
from batchfit_probe.backends.pytorch.starting_point import WithoutDropout
from batchfit_probe.backends.pytorch.state import restored
from batchfit_probe.backends.pytorch.steps import TorchSteps
from batchfit_probe.devices.host_device import host_memory_bytes
from batchfit_probe.numerics.agreement import Tensors
from batchfit_probe.numerics.precision import FP32
from batchfit_probe.protocol.messages import Note


class TorchCheck(NumericsCheck):
    """Casts and moves the one model in place. It also notes where a step waits for the GPU."""

    # The device type on which fp32 runs, once it does.
    _fp32_on: str | None = None

    def run(self, batch: Any, size: int, reference_size: int | None) -> list[Note]:
        self._steps: TorchSteps = self._workload.steps
        self._seed = self._workload.job["seed"]
        if self._is_compiled and self._precision.is_mixed and self._steps.repeatable:
            few = self._workload.to_device(self._draw(FEW_SAMPLES, size))
            model = self._steps.model
            watching = self._steps.within(verified(self._precision, False))
            with self._steps.uncompiled(), watching, restored(model):
                self._steps.compute(few)
            self._steps.use_batch_size(size)
        _turn_off_dropout(self._steps.model)
        with contextlib.ExitStack() as self._settings:
            return super().run(batch, size, reference_size)

    def evaluate(self, batch: Any, loss_scale: float) -> Tensors:
        results, lines = self._watched_step(batch, loss_scale)
        if lines and not (self._notes or self._fp32_on):
            # A first step also waits for copies that are made only once.
            again = self._watched_step(batch, loss_scale)[1]
            self._notes += [_hidden_sync(again)] if again else []
        return results

    def _watched_step(self, batch: Any, loss_scale: float) -> tuple[Tensors, list[str]]:
        """Its results, and the lines that waited for the GPU."""
        batch = self._workload.to_device(batch)
        if self._fp32_on:
            batch = batches.move(batch, self._fp32_on, torch.float32)
        self._steps.before_evaluating(self._fp32_on or self._steps.device.torch_type)
        self._workload.seed(self._seed)
        no_dropout: Any = contextlib.nullcontext if self._is_compiled else WithoutDropout
        with (
            self._steps.within(no_dropout()),
            self._steps.device.hidden_synchronizations() as lines,
            restored(self._steps.model),
        ):
            results = self._steps.evaluate(batch, loss_scale)
        return self._workload.read(results), lines

    def _draw(self, wanted: int, size: int) -> Any:
        self._steps.use_batch_size(self._drawn_size(wanted, size))
        return super()._draw(wanted, size)

    def use_fp32(self, is_exact: bool, on_cpu: bool) -> None:
        model = self._steps.model
        self._steps.use_precision(FP32)
        self._fp32_on = "cpu" if on_cpu else self._steps.device.torch_type
        cast(model, torch.float32)
        model.to(self._fp32_on)
        self._settings.enter_context(self._steps.uncompiled())
        if is_exact:
            self._settings.enter_context(tf32(self._fp32_on, False))
            for module in model.modules():
                if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                    module.eval()

    def use_uncompiled(self) -> None:
        self._settings.enter_context(self._steps.uncompiled())

    def disturb(self, rounding: float) -> None:
        self._seed += 1
        for weight in self._steps.model.parameters():
            if weight.is_floating_point():
                weight.detach().mul_(torch.empty_like(weight).normal_(1, rounding))

    def why_not_on_cpu(self) -> str | None:
        fits = 16 * sum(p.numel() for p in self._steps.model.parameters()) <= host_memory_bytes()
        return None if fits else "the model is too large to run on this host's CPU"


def _hidden_sync(lines: list[str]) -> Note:
    return Note(
        "hidden_sync",
        f"Each step waits for the GPU at {', '.join(lines[:3])}, "
        "probably to read a value (.item(), nonzero, a mask index). "
        "Keep that value on the device so that the host can run ahead.",
    )


def _turn_off_dropout(model: torch.nn.Module) -> None:
    for module in model.modules():
        if is_random(module):
            # Not `eval()`, which would reach the layers within it.
            module.training = False
        if isinstance(module, torch.nn.MultiheadAttention | torch.nn.RNNBase):
            module.dropout = 0.0
        elif isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.p = 0.0
