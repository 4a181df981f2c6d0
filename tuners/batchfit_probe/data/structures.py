"""Batches and results of any structure: nested mappings, lists, tuples and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import math
import re
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any


def parts_of(value: Any) -> list[Any] | None:
    """What a mapping, list, tuple or dataclass holds; None for anything else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    return None


def flatten(value: Any) -> list[Any]:
    if (parts := parts_of(value)) is None:
        return [] if value is None else [value]
    return [leaf for part in parts for leaf in flatten(part)]


def shapes(batch: Any) -> list[list[int]]:
    return [list(part.shape) for part in flatten(batch) if hasattr(part, "shape")]


def count_bytes(value: Any) -> int:
    """Without reading the tensors. In every framework, a type's name holds its bits."""
    total = 0
    for tensor in (leaf for leaf in flatten(value) if hasattr(leaf, "dtype")):
        bits = re.search(r"\d+", str(tensor.dtype))
        total += math.prod(side or 0 for side in tensor.shape) * (int(bits[0]) if bits else 8) // 8
    return total


def count_samples(batch: Any, asked: int) -> int:
    return min(asked, next((shape[0] for shape in shapes(batch) if shape), asked))


def mapped(value: Any, change: Callable[[Any], Any], leaves: tuple[type, ...] = ()) -> Any:
    """The same structure with each leaf changed. `leaves` are containers that count as one."""
    if isinstance(value, leaves) or (parts := parts_of(value)) is None:
        return change(value)
    parts = [mapped(part, change, leaves) for part in parts]
    if isinstance(value, list | tuple):
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, Mapping):
        rebuilt = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, part in zip(value, parts, strict=True):
            rebuilt[key] = part
        return rebuilt
    value = copy.copy(value)
    for field, part in zip(dataclasses.fields(value), parts, strict=True):
        object.__setattr__(value, field.name, part)
    return value
