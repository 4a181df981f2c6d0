"""Copies a trainer's parts to the probe, leaving out what is tied to the caller's process."""

from __future__ import annotations

import copyreg
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from batchfit_probe.backends.pytorch.live import Pickler, load, save
from batchfit_probe.project.live import Packable

# What to write in an object's place, by its id, in the form that `__reduce__` gives.
Changes = dict[int, tuple[Any, ...]]


def changed(value: Any, dropped: Iterable[str] = (), **attributes: Any) -> Changes:
    """Whatever refers to `value` gets it with these attributes, and the original keeps its own."""
    is_module = isinstance(value, torch.nn.Module)
    state = value.__getstate__() if is_module else vars(value)
    state = {name: item for name, item in state.items() if name not in dropped} | attributes
    return {id(value): (copyreg._reconstructor, (type(value), object, None), state)}  # type: ignore[attr-defined]


def left_out(*values: Any) -> Changes:
    return {id(value): (type(None), ()) for value in values if value is not None}


def without_weights(model: torch.nn.Module) -> Changes:
    """A collator may hold the model for its settings; a second set of weights would count against
    the budget."""
    made = (p for p in model.parameters() if not torch.nn.parameter.is_lazy(p))
    empty = {id(p): torch.nn.Parameter(torch.empty(p.shape, device="meta"), False) for p in made}
    return {key: (_same, (weight,)) for key, weight in empty.items()}


class Copy(Packable):
    """`value` with `changes`."""

    def __init__(self, label: str, value: Any, changes: Changes) -> None:
        self.label, self.parts = label, tuple(value)
        self._value, self._changes = value, changes

    def pack(self, stem: Path) -> tuple[Any, ...]:
        changes = self._changes

        class Changing(Pickler):
            def reducer_override(self, part: Any) -> Any:
                if id(part) in changes:
                    return changes[id(part)]
                if type(part) is torch.utils.data.DataLoader and part._iterator is not None:
                    return changed(part, _iterator=None)[id(part)]  # its workers stay here
                return super().reducer_override(part)

        save(self._value, file := stem.with_suffix(".pt"), Changing)
        return load, str(file)


def _same(value: Any) -> Any:
    return value
