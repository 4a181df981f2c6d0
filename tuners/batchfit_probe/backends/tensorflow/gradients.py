"""Learns which weights get a gradient, while a step is traced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def identity(weight: Any) -> int:
    """The same for a Keras 3 variable and the TensorFlow variable within it."""
    return id(getattr(weight, "_value", weight))


@contextlib.contextmanager
def noting_gradients(found: dict[int, bool]) -> Iterator[None]:
    """Fills `found` for each source that any tape inside is asked about, by its `identity`."""
    original = tf.GradientTape.gradient

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def gradient(tape: Any, target: Any, sources: Any, *rest: Any, **named: Any) -> Any:
        result = original(tape, target, sources, *rest, **named)
        for source, part in zip(tf.nest.flatten(sources), tf.nest.flatten(result), strict=False):
            found[identity(source)] = found.get(identity(source), False) or part is not None
        return result

    tf.GradientTape.gradient = gradient
    try:
        yield
    finally:
        tf.GradientTape.gradient = original
