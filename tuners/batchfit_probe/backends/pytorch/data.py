"""Synthetic batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from batchfit_probe.data.base import Data, batch_shape
from batchfit_probe.protocol.job import InputSection


class SyntheticData(Data):
    """Random `(inputs, targets)`; inputs are a tensor, a tuple, or `Arguments` when named."""

    def __init__(
        self,
        inputs: Sequence[InputSection],
        classes: int | None,
        seed: int,
        target_shape: Sequence[int] = (),
    ) -> None:
        self._target_shape = target_shape
        self._inputs = inputs
        self._classes = classes
        self._generator = torch.Generator().manual_seed(seed)

    def typical(self, size: int) -> Any:
        made = [(spec.get("name"), self._tensor(spec, size)) for spec in self._inputs]
        positional = tuple(tensor for name, tensor in made if not name)
        named = {name: tensor for name, tensor in made if name}
        inputs: Any = positional[0] if len(positional) == 1 else positional
        if named:
            inputs = Arguments(enumerate(positional), **named)
        if self._classes is None:
            return inputs, None
        shape = list(self._target_shape)
        shape.insert(self._inputs[0].get("batch_axis", 0), size)
        return inputs, torch.randint(self._classes, shape, generator=self._generator)

    def _tensor(self, spec: InputSection, size: int) -> torch.Tensor:
        shape, dtype = batch_shape(spec, size), getattr(torch, spec.get("dtype", "float32"))
        if dtype.is_floating_point:
            return torch.rand(shape, dtype=dtype, generator=self._generator)
        if (high := spec.get("high")) is None:
            # Ones are valid both as ids and as a mask.
            return torch.ones(shape, dtype=dtype)
        return torch.randint(high, shape, dtype=dtype, generator=self._generator)


class Arguments(dict[Any, Any]):
    """Positional arguments under their number, keyword arguments under their name."""
