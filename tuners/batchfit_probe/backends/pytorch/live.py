"""Copies PyTorch objects from the caller's process to the probe."""

from __future__ import annotations

import copy
import inspect
import pickle
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch.utils.data import DataLoader


def pack(value: Any, stem: Path, model: Any = None) -> tuple[Any, ...]:
    """Writes `value` beside `stem`; returns a function and the arguments that read it again. An
    optimizer comes with its `model`."""
    if isinstance(value, torch.optim.Optimizer):
        return pickle.loads, cloudpickle.dumps(OptimizerLike(value, model))
    file = stem.with_suffix(".pt")
    if isinstance(value, torch.jit.ScriptModule):
        torch.jit.save(value, file)
        return _load_script, str(file)
    if isinstance(value, DataLoader):
        value = copy.copy(value)
        value._iterator = None  # running workers stay with the caller
    save(getattr(value, "_orig_mod", value), file)
    return load, str(file)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A function that uses `torch` and any name such as `classes` brings `torch.classes` along,
    which is a module of a kind that cloudpickle does not know."""

    def reducer_override(self, part: Any) -> Any:
        is_odd_module = isinstance(part, ModuleType) and type(part) is not ModuleType
        if is_odd_module and part.__name__ in sys.modules:
            return import_module, (part.__name__,)
        return super().reducer_override(part)


def save(value: Any, file: Path, pickler: type[Pickler] = Pickler) -> None:
    """Unlike a plain pickle, this can be loaded without the device that the tensors are on."""
    torch.save(value, file, pickle_module=SimpleNamespace(__name__="pickle", Pickler=pickler))


class OptimizerLike:
    """Makes an optimizer of the same class, groups and settings for the probe's copy of a model."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: Any) -> None:
        weights = getattr(model, "_orig_mod", model).named_parameters()
        names = {id(weight): name for name, weight in weights}
        if any(id(p) not in names for group in optimizer.param_groups for p in group["params"]):
            raise ValueError("it holds parameters that the model does not")
        self._kind = type(optimizer)
        self._groups = [
            group | {"params": [names[id(weight)] for weight in group["params"]]}
            for group in optimizer.param_groups
        ]
        taken = inspect.signature(self._kind).parameters
        self._settings = {key: value for key, value in optimizer.defaults.items() if key in taken}

    def __call__(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        groups = [g | {"params": list(map(model.get_parameter, g["params"]))} for g in self._groups]
        return self._kind(groups, **self._settings)


def load(file: str) -> Any:
    return torch.load(file, map_location="cpu", weights_only=False)


def _load_script(file: str) -> Any:
    return torch.jit.load(file, map_location="cpu")
