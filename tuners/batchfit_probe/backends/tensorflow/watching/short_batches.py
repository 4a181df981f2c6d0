"""What a batch size does to the ends of the data in Keras's loops, which a whole run skips."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from batchfit_probe.backends.tensorflow.watching.datasets import describe


def may_end_short(data: Any) -> bool:
    return not (isinstance(data, tf.data.Dataset) and describe(data, 0).drops_last)


def require_any_size(step: Callable[[Any], Any], specs: Any, size: int) -> None:
    """Raises what a batch of one sample fewer would. Keras reads its batches within a graph, so
    the step is traced for that shape instead of being given one."""

    def trace(length: int) -> None:
        def sized(spec: Any) -> Any:
            is_dense = isinstance(spec, tf.TensorSpec) and spec.shape.rank
            is_batch = is_dense and spec.shape[0] in (None, size)
            return tf.TensorSpec([length, *spec.shape[1:]], spec.dtype) if is_batch else spec

        function = tf.function(lambda batch: step(batch))
        function.get_concrete_function(tf.nest.map_structure(sized, specs))

    try:
        trace(size - 1)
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
