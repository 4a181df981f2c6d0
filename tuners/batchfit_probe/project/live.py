"""Reads the objects that `batchfit.tune` copied from its caller. They never come over HTTP."""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType
from typing import Any


class Packable(ABC):
    """A live object that knows its name, and how it is copied."""

    label: str
    # The objects within it whose libraries a probe will need.
    parts: tuple[Any, ...] = ()

    @abstractmethod
    def pack(self, stem: Path) -> tuple[Any, ...]:
        """Writes itself beside `stem`; returns a function and the arguments that read it again."""


def unpack(file: Path) -> Callable[..., Any]:
    """The function that was passed, or one that makes a new copy of the object that was."""
    ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
    is_function, (load, *arguments) = pickle.loads(file.read_bytes())
    return load(*arguments) if is_function else lambda: load(*arguments)


def _by_value(_: object, value: object) -> Any:
    """Spawned loader workers cannot import what the caller's script or notebook defined."""
    if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented
