"""Runs PyTorch in a precision."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.steps import did_not_run
from batchfit_probe.numerics.precision import PRECISIONS, Precision


def torch_dtype(name: str | None) -> torch.dtype | None:
    return getattr(torch, name) if name else None


def name_of(weights: torch.dtype) -> str:
    return next((p.name for p in PRECISIONS.values() if torch_dtype(p.weights) == weights), "fp32")


def autocast(precision: Precision, device_type: str) -> contextlib.AbstractContextManager[Any]:
    if not precision.is_mixed:
        return contextlib.nullcontext()
    return torch.autocast(device_type, torch_dtype(precision.computes_in))


def switches(precision: Precision, device_type: str) -> contextlib.AbstractContextManager[None]:
    """Holds the process-wide switches that a precision needs."""
    return tf32(device_type, True) if precision.name == "tf32" else contextlib.nullcontext()


@contextlib.contextmanager
def verified(precision: Precision, is_scripted: bool) -> Iterator[None]:
    """Fails unless something inside really runs in the autocast dtype: autocast can switch
    itself off with only a warning, and so can the model."""
    recording: Any = _ScriptRecorder if is_scripted else _PythonRecorder
    with recording() as recorder:
        yield
    if torch_dtype(precision.computes_in) not in recorder.seen:
        raise did_not_run(precision, map(str, recorder.seen))


@contextlib.contextmanager
def tf32(device_type: str, allowed: bool) -> Iterator[None]:
    """torch has two generations of switches, and reading an older one raises while they disagree.
    Inductor and transformers read those, so both are set, unless the user's code has already left
    the older behind."""
    backends: Any = torch.backends
    changes: list[tuple[Callable[[Any], object], object, object]] = []

    def plan(owner: Any, name: str, value: object) -> None:
        with contextlib.suppress(AttributeError, RuntimeError):
            changes.append((partial(setattr, owner, name), getattr(owner, name), value))

    if device_type == "xpu":
        plan(backends.mkldnn, "allow_tf32", allowed)
    elif device_type == "cuda":
        with contextlib.suppress(RuntimeError):
            before, level = torch.get_float32_matmul_precision(), "high" if allowed else "highest"
            changes.append((torch.set_float32_matmul_precision, before, level))
        plan(backends.cudnn, "allow_tf32", allowed)
        if hasattr(backends.cudnn, "conv"):
            for owner in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
                plan(owner, "fp32_precision", "tf32" if allowed else "ieee")
    for write, _, value in changes:
        write(value)
    try:
        yield
    finally:
        # In the same order, since an older switch also sets the newer ones.
        for write, value, _ in changes:
            write(value)


def skips_itself(optimizer: torch.optim.Optimizer) -> bool:
    """A gradient scaler calls a fused optimizer's step even after an overflow, and only tells it
    so. Ask during that step."""
    return bool(getattr(optimizer, "found_inf", False))


def multiplies_in_tf32() -> bool:
    """Whichever generation of switch the user's code has set."""
    matmul: Any = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


class _Recorder:
    """Collects the floating-point types that operations return."""

    seen: frozenset[torch.dtype] = frozenset()

    def record(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen |= {t.dtype for t in batches.tensors(result) if t.is_floating_point()}
        return result


class _PythonRecorder(_Recorder, TorchFunctionMode):
    """Sees the calls that Python makes."""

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
