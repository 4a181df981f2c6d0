"""Counts floating-point operations with the statistics of TensorFlow's profiler."""

from __future__ import annotations

import math
from typing import Any

from tensorflow.python.framework import ops
from tensorflow.python.profiler.internal import flops_registry  # noqa: F401 - registers them


def count_flops(graph: Any) -> int:
    """Of products and convolutions, as PyTorch's counter does. 0 if any would be missed, as are
    those in a recurrent layer's loop."""
    functions = graph.as_graph_def().library.function
    if any(_is_counted(node.op) for function in functions for node in function.node_def):
        return 0
    try:
        return sum(_count(op) for op in graph.get_operations() if _is_counted(op.type))
    except (TypeError, ValueError):  # no statistic, or a shape that is known only at run time
        return 0


def _is_counted(kind: str) -> bool:
    return any(word in kind for word in ("MatMul", "Conv2", "Conv3", "Einsum", "RNN"))


def _count(op: Any) -> int:
    if op.type == "Einsum":
        return _count_einsum(op)
    if op.type.startswith("DepthwiseConv2dNativeBackprop"):
        kernel = op.inputs[1] if op.type.endswith("Input") else op.outputs[0]
        return int(2 * math.prod(op.inputs[2].shape) * math.prod(kernel.shape[:2]))
    return int(ops.get_stats_for_node_def(op.graph, op.node_def, "flops").value)


def _count_einsum(op: Any) -> int:
    operands, _, result = op.get_attr("equation").decode().partition("->")
    if len(op.inputs) == 1:
        return 0
    before, _, after = operands.partition(",")[0].partition("...")
    shape = op.inputs[0].shape.as_list()
    lengths = dict(
        [*zip(before, shape, strict=False), *zip(after[::-1], shape[::-1], strict=False)]
    )
    summed = (length for label, length in lengths.items() if label not in result)
    return int(2 * math.prod(op.outputs[0].shape) * math.prod(summed))
