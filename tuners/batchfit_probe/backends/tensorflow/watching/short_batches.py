"""What a batch size does to the ends of the data in Keras's loops, which a whole run skips."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from batchfit_probe.backends.tensorflow.watching.datasets import describe, left_over


def short_sizes(data: Any, keys: dict[str, Any], size: int) -> list[int]:
    """Of the last batches of a loop over this data, and of its validation, where they are known."""
    samples, split = rows_of(data), keys.get("validation_split", 0)
    if samples and split:
        trained = int(samples * (1 - split))
        found = [trained % size, (samples - trained) % size]
    else:
        found = [_left_over(own, size) for own in (data, keys.get("validation_data"))]
    return list(filter(None, found))


def rows_of(data: Any) -> int | None:
    """None unless it is arrays."""
    first = (
        next(iter(tf.nest.flatten(data)), None) if isinstance(data, dict | tuple | list) else data
    )
    shape = getattr(first, "shape", None)
    return int(shape[0]) if shape else None


def _left_over(data: Any, size: int) -> int:
    if isinstance(data, tf.data.Dataset):
        return left_over(data)
    if hasattr(data, "on_epoch_end") and hasattr(data, "__len__"):  # a `PyDataset`
        with contextlib.suppress(Exception):  # it may have no length, or no item, outside `fit`
            return (rows_of(data[len(data) - 1]) or 0) % size
    return (rows_of(data) or 0) % size


def require_size(step: Callable[[Any], Any], specs: Any, size: int, short: int) -> None:
    """Raises what a batch of `short` samples would, in place of `size`. Keras reads its batches
    within a graph, so the step is traced for that shape instead of being given one."""

    def trace(length: int) -> None:
        def sized(spec: Any) -> Any:
            is_dense = isinstance(spec, tf.TensorSpec) and spec.shape.rank
            is_batch = is_dense and spec.shape[0] in (None, size)
            return tf.TensorSpec([length, *spec.shape[1:]], spec.dtype) if is_batch else spec

        function = tf.function(lambda batch: step(batch))
        function.get_concrete_function(tf.nest.map_structure(sized, specs))

    try:
        trace(short)
    except Exception as error:
        try:
            trace(size)
        except Exception:  # then it cannot be traced by itself, as under a strategy
            return
        raise error from None


def whole_batches(data: Any, keys: dict[str, Any]) -> int | None:
    """The samples that `evaluate` reads, if it leaves out a last batch or stops after `steps`."""
    size = keys.get("batch_size") or getattr(data, "batch_size", None)
    steps = keys.get("steps")
    if isinstance(data, tf.data.Dataset):
        epoch = describe(data, 0)
        size, steps = epoch.batch_size, steps or (epoch.batches if epoch.drops_last else None)
    return int(size * steps) if size and steps and steps > 0 else None
