"""The attributes in which a module, a data module or a trainer keeps its batch size."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

_NAMES = ("batch_size", "train_batch_size", "per_device_train_batch_size")
# Where an object keeps its settings, besides in its own attributes.
_SETTINGS = ("hparams", "args")


class _Field(NamedTuple):
    path: str
    holder: Any
    name: str


class SizeFields:
    """A step that reads one of them must see each trial's size, as it would the user's."""

    def __init__(self, owners: Mapping[str, Any], own_size: int | None = None) -> None:
        """`owners` go by the names that a snippet has for them. Where the user's `own_size` is
        known, a field with another value means something else, and is left alone."""
        self._fields = [
            field
            for path, owner in owners.items()
            for field, value in _fields_of(path, owner)
            if type(value) is int and own_size in (None, value)
        ]

    @property
    def paths(self) -> list[str]:
        """Such as `model.hparams.batch_size`."""
        return [field.path for field in self._fields]

    def set(self, size: int) -> None:
        for _, holder, name in self._fields:
            if isinstance(holder, MutableMapping):
                holder[name] = size
            else:
                object.__setattr__(holder, name, size)  # settings may be frozen


def _fields_of(path: str, owner: Any) -> Iterator[tuple[_Field, object]]:
    holders = {path: owner} | {f"{path}.{name}": getattr(owner, name, None) for name in _SETTINGS}
    for place, holder in holders.items():
        for name in _NAMES:
            if not isinstance(holder, MutableMapping):
                # A property is not an int here; it follows the field that it reads.
                value = inspect.getattr_static(holder, name, None)
                yield _Field(f"{place}.{name}", holder, name), value
            elif name in holder:
                code = f"{place}.{name}" if hasattr(holder, name) else f"{place}[{name!r}]"
                yield _Field(code, holder, name), holder[name]
