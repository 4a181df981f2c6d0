"""Copies the next batch to a CUDA or ROCm GPU while the current one is computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.backends.pytorch import batches


def overlapped(
    host_batch: Any, dtype: torch.dtype | None, step: Callable[[Any], None]
) -> Callable[[], None]:
    """Each call takes a step on the batch that the call before it copied."""
    pinned, side = batches.pinned(host_batch), torch.cuda.Stream()

    def copy() -> Any:
        with torch.cuda.stream(side):
            return batches.move(pinned, "cuda", dtype, non_blocking=True)

    ready = copy()

    def run() -> None:
        nonlocal ready
        main = torch.cuda.current_stream()
        main.wait_stream(side)
        batch, ready = ready, copy()
        # Or the allocator would hand this memory to the next copy while it is still being read.
        batches.record_stream(batch, main)
        step(batch)
        # Keeps the host from queueing copies of more than one batch.
        main.synchronize()

    return run
