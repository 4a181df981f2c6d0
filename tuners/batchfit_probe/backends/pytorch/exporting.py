"""A model's inference step as a graph from plain tensors to plain tensors, for a compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.calling import ModelCaller


class Exported(NamedTuple):
    """An exported program, and what is needed to check it."""

    program: Any
    # As NumPy arrays.
    inputs: list[Any]
    # The model's own outputs.
    reference: Callable[[], list[Any]]


class _Flat(torch.nn.Module):
    """Takes and returns plain tensors in place of structures."""

    def __init__(self, model: torch.nn.Module, batch: Any) -> None:
        super().__init__()
        self.model = model
        caller = ModelCaller(model, "auto")
        self._run: Callable[[Any], Any] = lambda tensors: caller.output(
            batches.with_tensors(batch, iter(tensors))
        )

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(batches.tensors(self._run(tensors)))


def export(model: torch.nn.Module, batch: Any) -> Exported:
    config: Any = getattr(model, "config", None)
    if getattr(config, "use_cache", False):
        config.use_cache = False  # a cache is no tensor
    flat, tensors = _Flat(model, batch), tuple(batches.tensors(batch))

    def reference() -> list[Any]:
        with torch.no_grad():
            return [output.numpy() for output in flat(*tensors)]

    with torch.no_grad():
        program = torch.export.export(flat, tensors, strict=False)
    return Exported(program, [tensor.numpy() for tensor in tensors], reference)
