"""Says how a step was called, for people and as code. The report's `Step` has the fields."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

_PARTS_SHOWN, _DEPTH = 6, 4


def fields_of(value: Any) -> dict[str, Any]:
    """The public attributes of an object that is a batch or an output."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def form_of(batch: Any) -> str:
    if isinstance(batch, Mapping):
        return "mapping"
    if isinstance(batch, list | tuple):
        return "sequence"
    return "tensor" if _is_tensor(batch) else "object"


def shown(value: Any, depth: int = _DEPTH) -> str:
    """Such as `{image: 8x3x16x16, mask: 8x16x16 int64}`. Plain float32 goes without saying."""
    if _is_tensor(value):
        kind = re.findall(r"\w+", str(getattr(value.dtype, "name", value.dtype)))[-1].lower()
        # A ragged tensor has sides without a length.
        sides = getattr(value, "_nested_tensor_size", None) and value.is_nested
        shape = "nested" if sides else "x".join(map(str, value.shape)) or "scalar"
        return shape if kind == "float32" else f"{shape} {kind}"
    if value is None or not depth:
        return "None" if value is None else "..."
    if isinstance(value, list | tuple):
        return f"[{_listed([shown(part, depth - 1) for part in value[: _PARTS_SHOWN + 1]])}]"
    named = value if isinstance(value, Mapping) else fields_of(value)
    parts = _listed([f"{name}: {shown(part, depth - 1)}" for name, part in named.items()])
    if isinstance(value, Mapping):
        return f"{{{parts}}}"
    return type(value).__name__ + (f"({parts})" if parts else "")


def shown_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> str:
    named = (f"{key}={shown(value)}" for key, value in (kwargs or {}).items())
    return f"{name}({', '.join([*map(shown, args), *named])})"


def expression(part: Any, whole: Any, root: str = "batch", name: str | None = None) -> str:
    """Code that takes `part` from `whole`. Of several places that hold it, `name` is preferred."""
    if found := _path(part, whole, root, name, _DEPTH):
        return found
    if isinstance(part, Mapping):
        items = (f"{key!r}: {expression(value, whole, root, key)}" for key, value in part.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(part, list | tuple):
        return f"[{', '.join(expression(value, whole, root) for value in part)}]"
    # Such as a property, which makes its value anew.
    return f"{root}.{name}" if name else root


def of_call(
    name: str, batch: Any, args: Sequence[Any], kwargs: Mapping[str, Any], targets: Any
) -> dict[str, Any]:
    """The record of a call whose arguments were taken from `batch`."""
    return {
        "call": shown_call(name, args, kwargs),
        "batch": form_of(batch),
        "arguments": [expression(part, batch) for part in args],
        "keywords": {key: expression(part, batch, name=key) for key, part in kwargs.items()},
        "targets": None if targets is None else expression(targets, batch, name="labels"),
    }


def of_whole(name: str, batch: Any) -> dict[str, Any]:
    """The record of a call that takes the batch as it is."""
    return {"call": shown_call(name, [batch]), "batch": form_of(batch)}


def _path(part: Any, whole: Any, code: str, name: str | None, depth: int) -> str | None:
    if part is whole:
        return code
    if _is_tensor(whole) or not depth:
        return None
    if isinstance(whole, list | tuple):
        places = {f"{code}[{index}]": value for index, value in enumerate(whole)}
    elif isinstance(whole, Mapping):
        places = {f"{code}[{key!r}]": whole[key] for key in sorted(whole, key=lambda k: k != name)}
    else:
        places = {f"{code}.{key}": value for key, value in fields_of(whole).items()}
    found = (_path(part, value, place, name, depth - 1) for place, value in places.items())
    return next(filter(None, found), None)


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "shape") and hasattr(value, "dtype")


def _listed(parts: list[str]) -> str:
    return ", ".join(parts if len(parts) <= _PARTS_SHOWN else [*parts[: _PARTS_SHOWN - 1], "..."])
