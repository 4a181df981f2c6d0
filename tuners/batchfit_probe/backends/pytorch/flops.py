"""Counts floating-point operations with PyTorch's own counter."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import flop_counter


def count_flops(step: Callable[[], None]) -> int:
    with counting_flops() as so_far:
        step()
    return so_far()


@contextlib.contextmanager
def counting_flops() -> Iterator[Callable[[], int]]:
    """Yields what reads the count so far. It counts on this thread only."""
    aten = torch.ops.aten
    # The counter knows attention under its GPU names only.
    attention = {
        aten._scaled_dot_product_flash_attention_for_cpu: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
    }
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with flop_counter.FlopCounterMode(display=False, custom_mapping=attention) as counter:
            yield lambda: int(counter.get_total_flops())
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


def _attention(*shapes: Any, **_: Any) -> int:
    return int(flop_counter.sdpa_flop_count(*shapes[:3]))


def _attention_backward(*shapes: Any, **_: Any) -> int:
    return int(flop_counter.sdpa_backward_flop_count(*shapes[:4]))
