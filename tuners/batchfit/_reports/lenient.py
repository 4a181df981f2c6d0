"""Reads what a later version wrote. Users' own descriptors never come this way."""

from __future__ import annotations

import contextlib
import functools
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from batchfit._descriptor.sections import Section

_Model = TypeVar("_Model", bound=BaseModel)
_adapter = functools.cache(TypeAdapter)


def read(kind: type[_Model], data: Any) -> _Model:
    """An unknown value is kept as it came, and a missing one is None. An unknown key is kept in
    a descriptor, and ignored elsewhere."""
    with contextlib.suppress(ValidationError):
        return kind.model_validate(data)
    fields = kind.model_fields
    values: dict[str, Any] = {name: None for name in fields if fields[name].is_required()}
    unknown = {}
    for name, raw in data.items():
        if name not in fields:
            unknown[name] = raw
        elif raw is not None:
            try:
                values[name] = _read_value(fields[name].annotation, raw)
            except ValidationError:
                values[name] = unknown[name] = raw
    found = kind.model_construct(**values)
    if isinstance(found, Section):
        found._unknown = unknown
    return found


def _read_value(annotation: Any, raw: object) -> object:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _read_value(parts[0], raw)
    if origin in (Union, UnionType) and parts[1:] == (type(None),):
        return _read_value(parts[0], raw)
    if isinstance(raw, list) and (origin is list or (origin is tuple and parts[-1] is ...)):
        return origin(_read_value(parts[0], item) for item in raw)
    if isinstance(raw, dict) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return read(annotation, raw)
    return _adapter(annotation).validate_python(raw)
