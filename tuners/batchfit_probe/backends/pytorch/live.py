"""Copies PyTorch objects from the caller's process to the probe."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch.utils.data import DataLoader


def pack(value: Any, stem: Path) -> tuple[Any, ...]:
    """Writes `value` beside `stem`; returns a function and the arguments that read it again."""
    file = stem.with_suffix(".pt")
    if isinstance(value, torch.jit.ScriptModule):
        torch.jit.save(value, file)
        return _load_script, str(file)
    if isinstance(value, DataLoader):
        value = copy.copy(value)
        value._iterator = None  # running workers stay with the caller
    # Unlike a plain pickle, this can be loaded without the device that the tensors are on.
    torch.save(getattr(value, "_orig_mod", value), file, pickle_module=cloudpickle)
    return _load, str(file)


def _load(file: str) -> Any:
    return torch.load(file, map_location="cpu", weights_only=False)


def _load_script(file: str) -> Any:
    return torch.jit.load(file, map_location="cpu")
