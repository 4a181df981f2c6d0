"""Hooks that work while a `tf.function` is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf

from batchfit_probe.hooks import wrap
from batchfit_probe.loops.events import Shape

_MAX_TENSORS = 8
_NOT_THE_PROGRAM = ("batchfit_probe", "/tensorflow/python/", "/keras/", "/tf_keras/")


def hook(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """As `wrap`, and AutoGraph leaves the hook as it is."""
    vars(getattr(around, "__func__", around))["autograph_info__"] = None
    wrap(owner, name, around)


def place(up_to: CodeType | None = None) -> int:
    """Stands for the program's lines that lead here, from the nearest call of `up_to` on.
    TensorFlow's are left out, since they differ between a first trace and a later one."""
    frame: FrameType | None = sys._getframe(1)
    lines = []
    while frame and frame.f_code is not up_to:
        if _is_of_program(frame.f_code.co_filename):
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return hash(tuple(lines))


_files: dict[str, bool] = {}


def _is_of_program(file: str) -> bool:
    if file not in _files:
        _files[file] = not any(part in file for part in _NOT_THE_PROGRAM)
    return _files[file]


def arrays_in(value: object) -> list[Any]:
    """The first few tensors and NumPy arrays that have an axis."""
    return [part for part in tf.nest.flatten(value) if _rank(part)][:_MAX_TENSORS]


def shape_of(array: Any) -> Shape:
    """A length that a graph does not know is 0."""
    return tuple(length or 0 for length in array.shape)


def _rank(value: object) -> int | None:
    shape = getattr(value, "shape", None)
    return len(shape) if isinstance(shape, tuple) else getattr(shape, "rank", None)


def variable_of(weight: Any) -> Any:
    """The TensorFlow variable within one of Keras 3; None for anything but a variable."""
    inner = getattr(weight, "_value", weight)
    return inner if isinstance(inner, tf.Variable) else None
