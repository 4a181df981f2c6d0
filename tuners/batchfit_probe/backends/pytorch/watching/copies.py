"""Finds the tensors that hold a copy of a weight."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from batchfit_probe.loops.averaging import VALUES_READ, Copies, Values, copies_of, rows_read


def weight_copies(weights: Iterable[Any]) -> Copies:
    trained = [weight for weight in weights if weight.requires_grad and _is_plain(weight)]
    addresses = {weight.data_ptr() for weight in trained}

    def is_other(tensor: Any) -> bool:
        # Neither a normalized weight, which is computed in each pass, nor a master weight.
        is_passive = _is_plain(tensor) and tensor.is_leaf and tensor.grad is None
        return is_passive and tensor.data_ptr() not in addresses

    return copies_of(trained, torch.Tensor, is_other, _read)


def _is_plain(tensor: Any) -> bool:
    """Reading a sharded one would need the other ranks, or memory that has been freed."""
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_dense or tensor.is_meta or tensor.is_nested or not tensor.is_floating_point():
        return False
    return bool(torch._C._has_storage(tensor) and tensor.untyped_storage().size())


def _read(tensor: Any) -> Values:
    return tuple(tensor.detach()[-rows_read(tensor.shape) :].flatten()[:VALUES_READ].tolist())
