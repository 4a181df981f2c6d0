"""Batches and results of any structure: mappings, lists, tuples, dataclasses and plain objects."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

# How many objects deep a batch's tensors may lie. It also ends a cycle.
_OBJECT_DEPTH = 3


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


def attributes(value: Any) -> dict[str, Any]:
    """What a plain object holds; nothing for a tensor, a function or a number."""
    kind = type(value)
    if kind.__module__ == "builtins" or callable(value) or isinstance(value, Enum | ModuleType):
        return {}
    if hasattr(kind, "shape") and hasattr(kind, "dtype") and hasattr(kind, "__array__"):
        return {}
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
        if not name.startswith("__") and hasattr(value, name):
            found[name] = getattr(value, name)
    return found


def held(batch: Any, depth: int = _OBJECT_DEPTH) -> Iterator[Any]:
    """Like `flatten`, but also looks into plain objects, which is right for a batch only: a
    model's result may hold a cache."""
    for leaf in flatten(batch):
        if depth and not hasattr(leaf, "dtype") and (inner := attributes(leaf)):
            yield from held(inner, depth - 1)
        else:
            yield leaf


def shapes(batch: Any) -> list[list[int]]:
    return [list(part.shape) for part in held(batch) if hasattr(part, "shape")]


def count_values(batch: Any) -> int:
    """How many numbers and characters it holds, padding included: a measure of a step's work."""
    total = 0
    for leaf in held(batch):
        leaf = getattr(leaf, "flat_values", leaf)  # of a ragged tensor
        if getattr(leaf, "is_nested", False):
            total += leaf.numel()
        elif hasattr(leaf, "shape"):
            total += math.prod(side or 1 for side in leaf.shape)
        else:
            total += len(leaf) if isinstance(leaf, str | bytes) else 1
    return total


def count_bytes(value: Any) -> int:
    """Without reading the tensors. In every framework, a type's name holds its bits."""
    total = 0
    for tensor in (leaf for leaf in flatten(value) if hasattr(leaf, "dtype")):
        bits = re.search(r"\d+", str(tensor.dtype))
        total += math.prod(side or 0 for side in tensor.shape) * (int(bits[0]) if bits else 8) // 8
    return total


def mapped(value: Any, change: Callable[[Any], Any], leaves: tuple[type, ...] = ()) -> Any:
    """The same structure with each leaf changed. `leaves` are containers that count as one."""
    if isinstance(value, leaves) or (parts := parts_of(value)) is None:
        return change(value)
    if not isinstance(value, dict | list | tuple) and (inner := attributes(value)):
        return _with_attributes(value, mapped(inner, change, leaves))
    parts = [mapped(part, change, leaves) for part in parts]
    if isinstance(value, tuple):
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, list):
        (items := copy.copy(value))[:] = parts
        return items
    return _with_values(value, parts) if isinstance(value, Mapping) else value


def mapped_within(
    batch: Any,
    change: Callable[[Any], Any],
    leaves: tuple[type, ...] = (),
    depth: int = _OBJECT_DEPTH,
) -> Any:
    """Like `mapped`, for all that `held` finds. An object is copied only if a tensor is in it."""

    def changed(leaf: Any) -> Any:
        inner = {} if isinstance(leaf, leaves) or not depth else attributes(leaf)
        if not any(hasattr(part, "dtype") for part in held(inner, depth - 1)):
            return change(leaf)
        return _with_attributes(leaf, mapped_within(inner, change, leaves, depth - 1))

    return mapped(batch, changed, leaves)


def _with_attributes(value: Any, new: dict[str, Any]) -> Any:
    rebuilt = object.__new__(type(value)) if _is_plain(value) else copy.copy(value)
    for name, part in new.items():
        object.__setattr__(rebuilt, name, part)
    return rebuilt


def _is_plain(value: Any) -> bool:
    """Whether its attributes are all that it has. `copy` trips over an own `__getattr__`."""
    return not any("__new__" in vars(base) for base in type(value).__mro__[:-1])


def _with_values(mapping: Mapping[Any, Any], values: list[Any]) -> Any:
    rebuilt: Any = copy.copy(mapping) if isinstance(mapping, dict) else {}
    for key, part in zip(mapping, values, strict=True):
        rebuilt[key] = part
    if type(mapping) is not dict and getattr(mapping, "__dict__", None) is mapping:
        rebuilt.__dict__ = rebuilt
    return rebuilt
