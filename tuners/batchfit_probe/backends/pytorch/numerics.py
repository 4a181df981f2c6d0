"""Checks that a fast setting also computes the right thing."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.precision import Precision, cast, tf32
from batchfit_probe.backends.pytorch.steps import Inference, Training
from batchfit_probe.numerics import agreement
from batchfit_probe.protocol.messages import Failure, Note

# A thin sample of each quantity.
Sketch = dict[str, torch.Tensor]


def is_finite(tensor: torch.Tensor) -> bool:
    """Minus infinity passes outside a loss: masked logits hold it on purpose."""
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    largest = float(tensor.detach().max())
    return math.isfinite(largest) or (largest < 0 and tensor.ndim > 0)


def gradients(model: torch.nn.Module) -> list[torch.Tensor]:
    return [p.grad for p in model.parameters() if p.grad is not None and not p.grad.is_sparse]


class Check:
    """Leaves the model changed: build a new one afterwards."""

    def __init__(self, steps: Inference, device: TorchDevice, seed: int) -> None:
        self._steps = steps
        self._device = device
        self._seed = seed
        self.notes: list[Note] = []
        self._synchronizations: list[str] = []

    def finite(self, batch: Any, precision: Precision) -> Sketch:
        """The results for `batch`, after any overflow that a gradient scaler would ride out."""
        scaler = precision.scaler
        for _ in range(agreement.MAX_SCALE_HALVINGS):
            sketch, broken = self._evaluate(batch, precision)
            if broken != ["gradients"] or not scaler.is_enabled():
                break
            scaler.update(scaler.get_scale() / 2)
        if broken:
            raise Failure("numerics", f"NaN or infinite {' and '.join(broken)} in {precision.name}")
        return sketch

    def against_fp32(self, batch: Any, precision: Precision, sketch: Sketch | None) -> None:
        sketch = sketch or self.finite(batch, precision)
        cast(self._steps.model, torch.float32)
        batch = batches.move(batch, precision.device_type, torch.float32)
        standard = agreement.against_fp32(precision.name, self._steps.is_compiled)
        self._compare(sketch, batch, precision.device_type, standard)

    def against_cpu(self, batch: Any) -> None:
        device_type = self._device.torch_type
        cast(self._steps.model, torch.float32)
        batch = batches.move(batch, device_type, torch.float32)
        # Batch statistics of so few samples would turn rounding into chaos.
        for module in self._steps.model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()
        with tf32(device_type, False), self._steps.uncompiled():
            sketch = self.finite(batch, Precision("fp32", device_type))
        self._steps.model.cpu()
        standard = agreement.against_cpu(self._device.kind)
        self._compare(sketch, batches.move(batch, "cpu"), "cpu", standard)

    def report_synchronizations(self) -> None:
        if self._synchronizations:
            self.notes.append(
                Note(
                    "hidden_sync",
                    f"Each step waits for the GPU at {', '.join(self._synchronizations[:3])}, "
                    "probably to read a value (.item(), nonzero, a mask index). "
                    "Keep that value on the device so that the host can run ahead.",
                )
            )

    def _compare(
        self, sketch: Sketch, batch: Any, device_type: str, standard: agreement.Standard
    ) -> None:
        fp32 = Precision("fp32", device_type)

        def disturbed() -> agreement.Errors:
            with torch.no_grad():
                for weight in self._steps.model.parameters():
                    if weight.is_floating_point():
                        weight.mul_(torch.empty_like(weight).normal_(1, standard.rounding))
            return _relative_errors(self._evaluate(batch, fp32, seed_offset=1)[0], reference)

        with self._steps.uncompiled():
            reference, _ = self._evaluate(batch, fp32)
            standard.require(_relative_errors(sketch, reference), disturbed)

    def _evaluate(
        self, batch: Any, precision: Precision, seed_offset: int = 0
    ) -> tuple[Sketch, list[str]]:
        """A sketch of one step's results, and the names of those that were not finite."""
        steps = self._steps
        outputs: list[torch.Tensor] = []
        steps.forget()
        steps.model.zero_grad()
        torch.manual_seed(self._seed + seed_offset)
        hook: Any = contextlib.nullcontext()
        if isinstance(steps, Training) and not steps.is_scripted:
            hook = steps.runner.register_forward_hook(
                lambda _module, _args, output: outputs.extend(batches.tensors(output))
            )
        with (
            hook,
            precision.active(),
            _without_dropout(steps.model, steps.is_compiled),
            self._device.hidden_synchronizations() as synchronizations,
        ):
            steps.compute(batch, precision)
        self._synchronizations = self._synchronizations or synchronizations
        results = {"outputs": list(batches.tensors(steps.result))}
        if isinstance(steps, Training):
            results = {"outputs": outputs, "loss": results["outputs"]}
            results["gradients"] = gradients(steps.model) if steps.repeatable else []
        broken = [name for name, found in results.items() if not all(map(is_finite, found))]
        sketch = {name: _thin(found) for name, found in results.items()}
        if "gradients" in sketch:
            sketch["gradients"] /= precision.scaler.get_scale()
            if "gradients" not in broken and not sketch["gradients"].isfinite().all():
                broken.append("gradients")
        return sketch, broken


def _thin(found: list[torch.Tensor]) -> torch.Tensor:
    """Evenly spaced values, weighted so that the norm matches that of the whole."""
    parts = [torch.zeros(0, dtype=torch.float64)]
    for tensor in found:
        if tensor.is_floating_point():
            stride = agreement.stride(tensor.numel())
            parts.append(tensor.detach().flatten()[::stride].cpu().double() * math.sqrt(stride))
    return torch.cat(parts)


def _relative_errors(sketch: Sketch, reference: Sketch) -> dict[str, float]:
    errors = {}
    for name, expected in reference.items():
        # Shapes differ when the values decide them, as in a detector's boxes.
        if expected.numel() and sketch[name].shape == expected.shape:
            kept = expected.isfinite()
            distance = (sketch[name][kept] - expected[kept]).norm()
            errors[name] = float(distance / expected[kept].norm().clamp(min=1e-12))
    return errors


@contextlib.contextmanager
def _without_dropout(model: torch.nn.Module, is_compiled: bool) -> Iterator[None]:
    """Dropout masks depend on the dtype and device, even from one seed."""
    for module in model.modules():
        if isinstance(module, torch.nn.MultiheadAttention | torch.nn.RNNBase):
            module.dropout = 0.0
        elif isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.p = 0.0
    with contextlib.nullcontext() if is_compiled else _SkipFunctionalDropout():
        yield


class _SkipFunctionalDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name and "training" in kwargs:
            kwargs["training"] = False
        elif "dropout_p" in kwargs:
            kwargs["dropout_p"] = 0.0
        return func(*args, **kwargs)
