"""What a model holds besides its weights: its modules' modes, and what it keeps between steps."""

from __future__ import annotations

import contextlib
import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.parameter import is_lazy

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (list, dict, set, deque)
_DEPTH, _ITEMS_READ, _LARGEST_BUFFER_COPIED = 3, 16, 2**24


def set_mode(model: torch.nn.Module, trains: bool) -> None:
    """In a model that is already in this mode, a part in the other one was put there on purpose."""
    chosen = [part for part in model.modules() if part.training != model.training == trains]
    model.train(trains)
    for part in chosen:
        part.training = not trains


def summary(model: torch.nn.Module) -> list[object]:
    """Differs once a step has left something behind, such as a hidden state, a cache or a count."""
    found: list[object] = []
    for module in model.modules():
        # Running statistics change neither what fits nor what a step costs.
        if not isinstance(module, torch.nn.modules.batchnorm._NormBase):
            held = {**_attributes(module), **dict(module.named_buffers(recurse=False))}
            found += [(name, s) for name, v in held.items() if (s := _summary(v)) is not None]
    return found


@contextlib.contextmanager
def restored(model: torch.nn.Module) -> Iterator[None]:
    """What runs inside leaves the modules' attributes and buffers as they were."""
    saved = []
    for module in model.modules():
        is_made = not any(map(is_lazy, module.parameters(recurse=False)))
        if is_made and not isinstance(module, torch.jit.ScriptModule):
            attributes = {
                name: copy.copy(value) if type(value) in _CONTAINERS else value
                for name, value in _attributes(module).items()
            }
            buffers = {name: _copied(buffer) for name, buffer in module._buffers.items()}
            saved.append((module, attributes, buffers))
    try:
        yield
    finally:
        for module, attributes, buffers in saved:
            for name in _attributes(module).keys() - attributes.keys():
                del vars(module)[name]
            vars(module).update(attributes)
            module._buffers.update(buffers)


def _attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _TORCHS_OWN}


def _copied(buffer: torch.Tensor | None) -> torch.Tensor | None:
    if buffer is None or is_lazy(buffer) or buffer.numel() > _LARGEST_BUFFER_COPIED:
        return buffer
    return buffer.clone()


def _summary(value: Any, depth: int = _DEPTH) -> object:
    """None for what is not a model's state."""
    if isinstance(value, torch.nn.Parameter) or callable(value) or not depth:
        return None
    if isinstance(value, torch.Tensor):
        return id(value), 0 if is_lazy(value) or value.is_inference() else value._version
    if isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, (*_CONTAINERS, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        read = zip(range(_ITEMS_READ), parts, strict=False)
        return len(value), [_summary(part, depth - 1) for _, part in read]
    if "lightning" in type(value).__module__ or not hasattr(value, "__dict__"):
        return None
    return _summary(vars(value), depth)
