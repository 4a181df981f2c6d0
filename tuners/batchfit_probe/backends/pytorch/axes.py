"""Notices recurrent and attention layers that get the batch on their time axis."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from batchfit_probe.data.structures import shapes
from batchfit_probe.protocol import notes
from batchfit_probe.protocol.messages import Note


class AxisWatch:
    """Such a layer runs all the same, at another cost: attention then grows with the batch."""

    def __init__(self, model: torch.nn.Module, is_synthetic: bool) -> None:
        self._is_synthetic = is_synthetic
        self.layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, torch.nn.RNNBase)
            # A hook would turn off the fused path of inference.
            or (isinstance(layer, torch.nn.MultiheadAttention) and _is_unfused(layer))
        }
        # By layer and the length that it took for the batch: a size that it got as time instead.
        self._suspects: dict[tuple[str, int], int] = {}

    @contextlib.contextmanager
    def watching(self, batch: Any, size: int) -> Iterator[None]:
        sides = {side for shape in shapes(batch) for side in shape} if self.layers else set()
        wrong: list[str] = []

        def look(name: str, layer: Any, args: Any, kwargs: Any) -> None:
            given = args[0] if args else kwargs.get("query", kwargs.get("input"))
            if not isinstance(given, torch.Tensor) or given.is_nested or given.ndim != 3:
                return
            rows, time = given.shape[:2] if layer.batch_first else given.shape[1::-1]
            if time == size != rows:
                # Rows may also be windows of the samples, and time the batch's size by chance.
                follows = self._suspects.setdefault((name, rows), size) != size
                if follows or (size > 1 and (rows % size or rows in sides)):
                    wrong.append(name)

        with contextlib.ExitStack() as hooks:
            for name, layer in self.layers.items():
                hook = layer.register_forward_pre_hook(partial(look, name), with_kwargs=True)
                hooks.enter_context(hook)
            yield
        if wrong:
            notes.add(self._note(wrong[0]))

    def _note(self, name: str) -> Note:
        layer = self.layers[name]
        fix = "Check your data's layout, or the layer's batch_first."
        if self._is_synthetic:
            axis = int(not layer.batch_first)
            fix = f"Set batch_axis: {axis} in `dataset.inputs`, or change the layer's batch_first."
        return Note(
            "batch_axis",
            f"{name or 'The model'} ({type(layer).__name__}) has batch_first={layer.batch_first} "
            f"and got the batch on its time axis, so the figures are of other work. {fix}",
        )


def _is_unfused(layer: torch.nn.MultiheadAttention) -> bool:
    return layer.training or not layer.batch_first
