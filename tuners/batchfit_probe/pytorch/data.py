"""Where batches come from: made up, or made by the user's function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.messages import DataInfo, Failure
from batchfit_probe.pytorch import batches


class Data(ABC):
    """Batches are in host memory."""

    info = DataInfo()
    # False when one batch of a size is as good as any other.
    varies = False

    @abstractmethod
    def typical(self, size: int) -> Any: ...

    def worst(self, size: int) -> Any:
        """The batch of this size that needs the most memory."""
        return self.typical(size)

    def release(self) -> None:  # noqa: B027
        """Drop whatever belongs to the current batch size."""


class SyntheticData(Data):
    """Random `(inputs, targets)`; inputs are a tensor, a tuple, or `Arguments` when named."""

    def __init__(self, inputs: list[dict[str, Any]], classes: int | None, seed: int) -> None:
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
        return inputs, torch.randint(self._classes, (size,), generator=self._generator)

    def _tensor(self, spec: dict[str, Any], size: int) -> torch.Tensor:
        shape, dtype = (size, *spec["shape"]), getattr(torch, spec.get("dtype", "float32"))
        if dtype.is_floating_point:
            return torch.rand(shape, dtype=dtype, generator=self._generator)
        if spec.get("high") is None:
            # Ones are valid both as ids and as a mask.
            return torch.ones(shape, dtype=dtype)
        return torch.randint(spec["high"], shape, dtype=dtype, generator=self._generator)


class Arguments(dict[Any, Any]):
    """Positional arguments under their number, keyword arguments under their name."""


class FunctionData(Data):
    def __init__(self, make_batch: Callable[..., Any], args: dict[str, Any]) -> None:
        self._make_batch = make_batch
        self._args = args
        self._shapes: dict[int, list[list[int]]] = {}
        self._repeats = 0

    def typical(self, size: int) -> Any:
        batch = self._make_batch(size, **self._args)
        require_full(batch, size, "dataset.batch")
        shapes = batches.shapes(batch)
        if size in self._shapes:
            self._repeats = self._repeats + 1 if shapes == self._shapes[size] else -(2**31)
        self._shapes[size] = shapes
        self.varies = self._repeats < 3
        return batch


def require_full(batch: Any, size: int, origin: str) -> None:
    if (count := batches.count_samples(batch, size)) < size:
        raise Failure("size_limit", f"{origin} gave {count} samples when asked for {size}")
