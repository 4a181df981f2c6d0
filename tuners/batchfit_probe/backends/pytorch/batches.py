"""Moves and counts PyTorch batches, lists of differently sized tensors included."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from batchfit_probe.data.structures import flatten, mapped, parts_of


def tensors(value: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in flatten(value) if isinstance(leaf, torch.Tensor))


def move(
    value: Any, device: str, dtype: torch.dtype | None = None, non_blocking: bool = False
) -> Any:
    """`value` on `device`, with its floating-point tensors in `dtype` if that is given."""

    def moved(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, dtype if leaf.is_floating_point() else None, non_blocking)
        if isinstance(leaf, PackedSequence):  # its batch sizes must stay on the host
            return leaf.to(moved(leaf.data))
        return leaf.to(device) if callable(getattr(leaf, "to", None)) else leaf

    return mapped(value, moved, (PackedSequence,))


def with_tensors(value: Any, others: Iterator[torch.Tensor]) -> Any:
    """`value` with these in the place of its own `tensors`."""
    return mapped(value, lambda leaf: next(others) if isinstance(leaf, torch.Tensor) else leaf)


def pinned(value: Any) -> Any:
    return mapped(value, lambda leaf: leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf)


def record_stream(value: Any, stream: Any) -> None:
    for tensor in tensors(value):
        if tensor.is_cuda:
            tensor.record_stream(stream)


def count_samples(batch: Any, asked: int) -> int:
    """How many samples a batch really holds: `asked`, unless nothing in it is that long."""
    lengths = set(_lengths(batch))
    first = next((len(tensor) for tensor in tensors(batch) if tensor.ndim), asked)
    return asked if asked in lengths else min(first, asked)


def _lengths(value: Any, nested: bool = False) -> Iterator[int]:
    if isinstance(value, torch.Tensor):
        # The second axis, for models that put time first.
        yield from value.shape[:2]
    elif isinstance(value, list | tuple) and (nested or len(value) > 2):
        yield len(value)
    for part in parts_of(value) or ():
        yield from _lengths(part, nested=True)


def count_tokens(batch: Any) -> int | None:
    """Tokens in, or for speech and images tokens out, where the batch has the usual names."""
    parts = [batch, *(parts_of(batch) or ())]
    named = next((part for part in parts if isinstance(part, Mapping)), {})
    if isinstance(ids := named.get("input_ids"), torch.Tensor):
        mask = named.get("attention_mask")
        is_padding_mask = isinstance(mask, torch.Tensor) and mask.shape == ids.shape
        return int(mask.count_nonzero()) if is_padding_mask else ids.numel()  # type: ignore[union-attr]
    ids = named.get("decoder_input_ids")
    return ids.numel() if isinstance(ids, torch.Tensor) else None
