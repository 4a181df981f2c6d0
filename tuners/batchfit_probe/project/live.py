"""Reads the objects that `batchfit.tune` copied from its caller. They never come over HTTP."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType
from typing import Any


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
