"""What each dtype name means in PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.protocol.messages import Failure

_WEIGHTS = {"fp16-true": torch.float16, "bf16-true": torch.bfloat16, "fp64": torch.float64}
_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


def name_of(weights: torch.dtype | None) -> str:
    return next((name for name, dtype in _WEIGHTS.items() if dtype == weights), "fp32")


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

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Holds the process-wide switches that this dtype needs."""
        return tf32(self.device_type, True) if self.name == "tf32" else contextlib.nullcontext()

    @contextlib.contextmanager
    def verified(self, is_scripted: bool) -> Iterator[None]:
        """Fails unless something inside really runs in the autocast dtype: autocast can switch
        itself off with only a warning, and so can the model."""
        recording: Any = _ScriptRecorder if is_scripted else _PythonRecorder
        with recording() as recorder:
            yield
        if self.autocast_dtype not in recorder.seen:
            ran = ", ".join(sorted(map(str, recorder.seen))) or "no floating-point type"
            raise Failure("unsupported", f"{self.name} was asked for, but the model ran in {ran}")


@contextlib.contextmanager
def tf32(device_type: str, allowed: bool) -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    owners: list[Any] = [torch.backends.cuda.matmul, cudnn]
    switch: tuple[str, object] = ("allow_tf32", allowed)
    if device_type != "cuda":
        owners = [torch.backends.mkldnn] if device_type == "xpu" else []
    elif hasattr(cudnn, "conv"):
        # Mixing the two generations of switches makes torch raise.
        owners = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
        switch = ("fp32_precision", "tf32" if allowed else "ieee")
    owners = [owner for owner in owners if hasattr(owner, switch[0])]
    before = [getattr(owner, switch[0]) for owner in owners]
    for owner in owners:
        setattr(owner, *switch)
    try:
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, switch[0], value)


class _Recorder:
    seen: frozenset[torch.dtype] = frozenset()

    def record(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen |= {t.dtype for t in batches.tensors(result) if t.is_floating_point()}
        return result


class _PythonRecorder(_Recorder, TorchFunctionMode):
    __torch_function__ = _Recorder.record


class _ScriptRecorder(_Recorder, TorchDispatchMode):
    """Sees inside TorchScript, but would disturb compiled and higher-order operators."""

    __torch_dispatch__ = _Recorder.record


def cast(model: torch.nn.Module, dtype: torch.dtype) -> None:
    # Unlike `to(dtype)`, this leaves complex weights alone.
    model._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


@contextlib.contextmanager
def building_in(dtype: torch.dtype | None) -> Iterator[None]:
    """A model too large for fp32 then never exists in it."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype or default)
    try:
        yield
    finally:
        torch.set_default_dtype(default)
