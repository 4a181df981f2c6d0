"""Counts floating-point operations with the statistics of TensorFlow's profiler."""

from __future__ import annotations

import contextlib
from typing import Any

from tensorflow.python.framework import ops
from tensorflow.python.profiler.internal import flops_registry  # noqa: F401 - registers them


def count_flops(graph: Any) -> int:
    """Of products and convolutions, as PyTorch's counter does."""
    total = 0
    for operation in graph.get_operations():
        if any(word in operation.type for word in ("MatMul", "Conv", "Einsum")):
            with contextlib.suppress(ValueError):  # a shape that is known only at run time
                total += ops.get_stats_for_node_def(graph, operation.node_def, "flops").value or 0
    return total
