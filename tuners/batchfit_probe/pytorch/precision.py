"""What each dtype name means in PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from batchfit_probe.messages import Failure
from batchfit_probe.pytorch import batches

_WEIGHTS = {"fp16-true": torch.float16, "bf16-true": torch.bfloat16, "fp64": torch.float64}
_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Precision:
    def __init__(self, name: str, device_type: str) -> None:
        self.name = name
        self.device_type = device_type
        # None leaves the weights as the factory made them.
        self.weights = None if name == "as-is" else _WEIGHTS.get(name, torch.float32)
        self.autocast_dtype = _AUTOCAST.get(name)
        self.scaler = torch.amp.GradScaler(device_type, enabled=name == "fp16")

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.autocast_dtype is None:
            return contextlib.nullcontext()
        return torch.autocast(self.device_type, self.autocast_dtype)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Holds the process-wide switches that this dtype needs."""
        switches = _tf32_switches(self.device_type) if self.name == "tf32" else []
        before = [getattr(owner, name) for owner, name, _ in switches]
        for owner, name, value in switches:
            setattr(owner, name, value)
        try:
            yield
        finally:
            for (owner, name, _), value in zip(switches, before, strict=True):
                setattr(owner, name, value)

    @contextlib.contextmanager
    def verified(self) -> Iterator[None]:
        """Fails unless something inside really runs in this dtype: autocast can switch itself off
        with only a warning, and so can the model."""
        if self.autocast_dtype is None:
            yield
            return
        with _DtypeRecorder() as recorder:
            yield
        if self.autocast_dtype not in recorder.seen:
            ran = ", ".join(sorted(map(str, recorder.seen))) or "no floating-point type"
            raise Failure("unsupported", f"{self.name} was asked for, but the model ran in {ran}")


def _tf32_switches(device_type: str) -> list[tuple[Any, str, Any]]:
    if device_type == "xpu":
        return [(torch.backends.mkldnn, "allow_tf32", True)]
    cudnn: Any = torch.backends.cudnn
    # Mixing the two generations of switches makes torch raise.
    if hasattr(cudnn, "conv"):
        owners = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)
        return [(owner, "fp32_precision", "tf32") for owner in owners]
    return [(owner, "allow_tf32", True) for owner in (torch.backends.cuda.matmul, cudnn)]


class _DtypeRecorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[torch.dtype] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen.update(t.dtype for t in batches.tensors(result) if t.is_floating_point())
        return result


def cast(model: torch.nn.Module, dtype: torch.dtype) -> None:
    # Unlike `to(dtype)`, this leaves complex weights alone.
    model._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
