"""For comparing what two ways of running a model compute from the same weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DIRECTIONS = 64


class WithoutDropout(TorchFunctionMode):
    """Turns off the dropout and stochastic depth, also where no module stands for it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "bernoulli_" and len(args) == 2 and args[0].is_floating_point():
            return args[0].copy_(torch.as_tensor(args[1]))  # a mask's mean, for the mask
        if ("dropout" in name or "attention_forward" in name) and "training" in kwargs:
            kwargs["training"] = False
        elif "dropout_p" in kwargs:
            kwargs["dropout_p"] = 0.0
        return func(*args, **kwargs)


def own_shard(tensor: torch.Tensor) -> torch.Tensor:
    """Of one that is spread over several ranks. Using the whole would need them all."""
    return getattr(tensor, "_local_tensor", tensor)


def projected_gradient(weights: Iterable[torch.Tensor]) -> torch.Tensor:
    """On fixed random directions, which keep distances roughly as they are."""
    total, signs = torch.zeros(_DIRECTIONS, dtype=torch.float64), torch.Generator().manual_seed(0)
    for weight in weights:
        rows = -(-own_shard(weight).numel() // _DIRECTIONS)
        flips = torch.randint(2, (rows,), generator=signs) * 2.0 - 1
        if weight.grad is not None and weight.grad.is_floating_point():
            flat = own_shard(weight.grad).to_dense().float().flatten()
            padded = torch.nn.functional.pad(flat, (0, rows * _DIRECTIONS - len(flat)))
            total += (padded.view(rows, -1) * flips.to(flat.device)[:, None]).sum(0).cpu()
    return total
