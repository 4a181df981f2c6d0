"""Moves PyTorch batches, whatever holds their tensors, and counts their tokens."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from batchfit_probe.data.structures import attributes, flatten, mapped, mapped_within, parts_of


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
        return leaf

    def placed(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor | PackedSequence):
            return moved(leaf)
        if callable(getattr(type(leaf), "to", None)):
            # An own `to` may work in place, may return nothing, and may take no dtype.
            own = copy.copy(leaf)
            leaf = own if (result := own.to(device)) is None else result
            if dtype is None:
                return leaf
        return mapped_within(leaf, moved, (PackedSequence,))

    return mapped(value, placed, (PackedSequence,))


def with_tensors(value: Any, others: Iterator[torch.Tensor]) -> Any:
    """`value` with these in the place of its own `tensors`."""
    return mapped(value, lambda leaf: next(others) if isinstance(leaf, torch.Tensor) else leaf)


def pinned(value: Any) -> Any:
    return mapped(value, lambda leaf: leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf)


def record_stream(value: Any, stream: Any) -> None:
    for tensor in tensors(value):
        if tensor.is_cuda:
            tensor.record_stream(stream)


def count_tokens(batch: Any) -> int | None:
    """Tokens in, or for speech and images tokens out, where the batch has the usual names."""
    parts = [batch, *(parts_of(batch) or ())]
    named = next((part for part in parts if isinstance(part, Mapping)), attributes(batch))
    if isinstance(ids := named.get("input_ids"), torch.Tensor):
        mask = named.get("attention_mask")
        is_padding_mask = isinstance(mask, torch.Tensor) and mask.shape == ids.shape
        return int(mask.count_nonzero()) if is_padding_mask else ids.numel()  # type: ignore[union-attr]
    ids = named.get("decoder_input_ids")
    return ids.numel() if isinstance(ids, torch.Tensor) else None
