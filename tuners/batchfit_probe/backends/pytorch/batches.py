"""Batches of any structure: tuples, dicts, dataclasses, lists of differently sized tensors."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return []


def tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    for part in _parts(value):
        yield from tensors(part)


def _rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, MutableMapping):
        rebuilt = copy.copy(value)
        for key, item in value.items():
            rebuilt[key] = change(item)
        return rebuilt
    if isinstance(value, list | tuple):
        items = [change(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    rebuilt = copy.copy(value)
    for field in dataclasses.fields(value):
        object.__setattr__(rebuilt, field.name, change(getattr(value, field.name)))
    return rebuilt


def move(
    value: Any, device: str, dtype: torch.dtype | None = None, non_blocking: bool = False
) -> Any:
    """`value` on `device`, with its floating-point tensors in `dtype` if that is given."""
    if isinstance(value, torch.Tensor):
        return value.to(device, dtype if value.is_floating_point() else None, non_blocking)
    if isinstance(value, PackedSequence):  # its batch sizes must stay on the host
        return value.to(move(value.data, device, dtype))
    if _is_container(value):
        return _rebuild(value, lambda item: move(item, device, dtype, non_blocking))
    return value.to(device) if callable(getattr(value, "to", None)) else value


def _is_container(value: Any) -> bool:
    return isinstance(value, MutableMapping | list | tuple) or dataclasses.is_dataclass(value)


def with_tensors(value: Any, others: Iterator[torch.Tensor]) -> Any:
    """`value` with these in the place of its own `tensors`."""
    if isinstance(value, torch.Tensor):
        return next(others)
    return (
        _rebuild(value, lambda item: with_tensors(item, others)) if _is_container(value) else value
    )


def pinned(value: Any) -> Any:
    if hasattr(value, "pin_memory"):
        return value.pin_memory()
    return _rebuild(value, pinned) if _is_container(value) else value


def record_stream(value: Any, stream: Any) -> None:
    for tensor in tensors(value):
        if tensor.is_cuda:
            tensor.record_stream(stream)


def shapes(value: Any, most: int = 8) -> list[list[int]]:
    return [list(tensor.shape) for tensor in list(tensors(value))[:most]]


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
    for part in _parts(value):
        yield from _lengths(part, nested=True)


def count_tokens(batch: Any) -> int | None:
    """Tokens in, or for speech and images tokens out, where the batch has the usual names."""
    named = next((part for part in (batch, *_parts(batch)) if isinstance(part, Mapping)), {})
    if isinstance(ids := named.get("input_ids"), torch.Tensor):
        mask = named.get("attention_mask")
        is_padding_mask = isinstance(mask, torch.Tensor) and mask.shape == ids.shape
        return int(mask.count_nonzero()) if is_padding_mask else ids.numel()  # type: ignore[union-attr]
    ids = named.get("decoder_input_ids")
    return ids.numel() if isinstance(ids, torch.Tensor) else None
