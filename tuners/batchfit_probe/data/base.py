"""Where batches come from, for any framework."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from batchfit_probe.data.structures import count_samples, shapes
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import DataInfo, Failure, LoaderSettings, refusal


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

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        """See `Workload.stream`."""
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
    """From the user's `dataset.batch`. The framework may have its own way to count samples."""

    def __init__(
        self,
        make_batch: Callable[..., Any],
        args: dict[str, Any],
        count_samples: Callable[[Any, int], int] = count_samples,
    ) -> None:
        self._make_batch = make_batch
        self._args = args
        self._count_samples = count_samples
        self._shapes: dict[int, list[list[int]]] = {}
        self._repeats = 0

    def typical(self, size: int) -> Any:
        batch = self._make_batch(size, **self._args)
        require_full(self._count_samples(batch, size), size, "dataset.batch")
        found = shapes(batch)
        if size in self._shapes:
            self._repeats = self._repeats + 1 if found == self._shapes[size] else -(2**31)
        self._shapes[size] = found
        self.varies = self._repeats < 3
        return batch


def refuse_workers(name: str, args: dict[str, Any]) -> None:
    """For the frameworks that read `npz:` and `imagefolder:` without a DataLoader."""
    if name.startswith(("npz:", "imagefolder:")) and args.get("workers"):
        raise refusal("bad_dataset", "dataset.args.workers applies to PyTorch only; remove it")


def require_full(count: int, size: int, origin: str) -> None:
    if count < size:
        raise Failure("size_limit", f"{origin} gave {count} samples when asked for {size}")


@contextlib.contextmanager
def as_data_errors(batch_size: int) -> Iterator[None]:
    """A sample that cannot be read or collated must end the job, not pass for a size limit."""
    try:
        yield
    except Exception as error:
        failure = classify(error)
        if failure.status == "error" and batch_size > 1:
            failure.code = "bad_dataset"
            failure.message = f"a batch could not be read: {failure.message}"
        raise failure from None
