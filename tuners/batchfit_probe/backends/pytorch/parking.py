"""Takes the caller's models off their GPU while a probe measures its own copy there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch

# Smaller weights are not worth the two copies.
_LEAST_SHARE = 0.02


@contextlib.contextmanager
def parked(objects: Iterable[object]) -> Iterator[None]:
    """`Module.to` keeps each parameter's identity, so optimizers and tied weights still hold."""
    with contextlib.ExitStack() as returns:
        for model in (each for each in objects if isinstance(each, torch.nn.Module)):
            if gpu := _gpu_to_leave(model):
                returns.callback(model.to, gpu)
                model.to("cpu")
                getattr(torch, gpu.type).empty_cache()
        yield


def _gpu_to_leave(model: torch.nn.Module) -> torch.device | None:
    """None for a model that lies on several devices, is quantized, or is compiled."""
    tensors = [*model.parameters(), *model.buffers()]
    gpu, *others = {tensor.device for tensor in tensors} or [torch.device("cpu")]
    is_compiled = hasattr(model, "_orig_mod") or any(m._compiled_call_impl for m in model.modules())
    is_plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
    if others or gpu.type not in ("cuda", "xpu") or is_compiled or not is_plain:
        return None
    total = getattr(torch, gpu.type).get_device_properties(gpu).total_memory
    return gpu if sum(tensor.nbytes for tensor in tensors) > _LEAST_SHARE * total else None
