"""Where batches come from, for any framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from batchfit_probe.data.growth import require_function_grows
from batchfit_probe.data.structures import shapes
from batchfit_probe.protocol.job import InputSection
from batchfit_probe.protocol.messages import DataInfo, LoaderSettings, refusal

# After this many batches of one shape in a row, a function is taken to make no other.
_SAME_SHAPES = 64
# How long a pass is taken to be, where data has no end.
_ENDLESS = 2**20


class Pass(NamedTuple):
    """One pass over the data. `read` makes a batch of the samples at these positions in it."""

    length: int
    is_shuffled: bool
    read: Callable[[list[int]], Any]


class Data(ABC):
    """Batches are in host memory."""

    info = DataInfo()
    # False when one batch of a size is as good as any other.
    varies = False
    # How many samples were drawn for the latest batch; None for as many as were asked for.
    drawn: int | None = None

    @abstractmethod
    def typical(self, size: int) -> Any: ...

    def worst(self, size: int) -> Any:
        """The batch of this size that needs the most memory."""
        return self.typical(size)

    def one_pass(self) -> Pass:
        return Pass(_ENDLESS, True, lambda positions: self.typical(len(positions)))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        """See `Workload.stream`."""
        raise NotImplementedError

    def held_out(self, count: int, size: int) -> list[Any]:
        """Always the same `count` samples, in batches of `size`. Needed for real data only."""
        raise NotImplementedError

    def others(self, count: int, size: int, seed: int) -> Iterator[Any]:
        """Batches without end, of all but those `count` samples."""
        raise NotImplementedError

    def release(self) -> None:  # noqa: B027
        """Drop whatever belongs to the current batch size."""


class GeneratedData(Data):
    """Batches of one shape for each size, from a function of ours."""

    def __init__(self, make_batch: Callable[[int], Any]) -> None:
        self._make_batch = make_batch

    def typical(self, size: int) -> Any:
        return self._make_batch(size)


class FunctionData(Data):
    """From the user's `dataset.batch`."""

    varies = True

    def __init__(self, make_batch: Callable[..., Any], args: dict[str, Any]) -> None:
        self._make_batch: Callable[[int], Any] = lambda size: make_batch(size, **args)
        self._shapes: dict[int, list[list[int]]] = {}
        self._repeats = 0

    def typical(self, size: int) -> Any:
        found = shapes(batch := self._make_batch(size))
        if size in self._shapes:
            self._repeats = self._repeats + 1 if found == self._shapes[size] else -(2**31)
        self._shapes[size] = found
        self.varies = self._repeats < _SAME_SHAPES
        return batch

    def worst(self, size: int) -> Any:
        require_function_grows(self._make_batch, batch := self.typical(size), size)
        return batch


def batch_shape(spec: InputSection, size: int) -> list[int]:
    """Of one synthetic input."""
    shape = list(spec["shape"])
    shape.insert(spec.get("batch_axis", 0), size)
    return shape


def refuse_workers(name: str, args: dict[str, Any]) -> None:
    """For the frameworks that read `npz:` and `imagefolder:` without a DataLoader."""
    if name.startswith(("npz:", "imagefolder:")) and args.get("workers"):
        raise refusal("bad_dataset", "`dataset.args.workers` applies to PyTorch only; remove it")
