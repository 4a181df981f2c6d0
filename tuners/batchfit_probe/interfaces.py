"""What a framework must provide. The session does all timing through these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any

from batchfit_probe.messages import DataInfo, DeviceInfo, ModelInfo, Note, Runtime, refusal
from batchfit_probe.project import Project

# The descriptor, as validated JSON.
Job = dict[str, Any]

_FRAMEWORKS = {"torch": "batchfit_probe.pytorch.framework"}


class Device(ABC):
    """One opened device. Memory is what a limit would hit; None where it cannot be read."""

    info: DeviceInfo

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work."""

    @abstractmethod
    def set_cap(self, size: int) -> None:
        """Make allocations beyond `size` bytes fail, where the framework can."""

    @abstractmethod
    def reset_peak(self) -> None: ...

    @abstractmethod
    def peak_bytes(self) -> int | None: ...

    @abstractmethod
    def held_bytes(self) -> int | None:
        """Memory in live objects, without the allocator's cache."""

    @abstractmethod
    def empty_cache(self) -> None: ...


class Workload(ABC):
    """A model with its data on one device."""

    data: DataInfo

    @abstractmethod
    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        """Build whatever this size and dtype need, and load the most demanding batch."""

    @abstractmethod
    def warm_up_step(self) -> bool:
        """Run one step; True once a step has run with all lazily made state in place."""

    @abstractmethod
    def load_typical_batch(self) -> int:
        """Put a batch on the device, and return how many samples it really holds."""

    @abstractmethod
    def compute(self) -> None:
        """Queue the forward pass, and in training the loss and backward pass."""

    @abstractmethod
    def update(self) -> None:
        """Queue the optimizer step, if training."""

    @abstractmethod
    def call(self) -> None:
        """One step from a batch in host memory to its result in host memory."""

    @abstractmethod
    def require_finite(self) -> None:
        """Raise a `numerics` Failure if the latest result was not finite."""

    @abstractmethod
    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        """Check `dtype`'s results, against fp32 on `reference_size` samples if that is given."""

    @abstractmethod
    def release(self) -> None:
        """Drop everything that belongs to the current batch size."""

    @abstractmethod
    def describe(self) -> ModelInfo: ...


class Framework(ABC):
    @abstractmethod
    def preload(self, job: Job) -> None:
        """Import what the job will need, starting no thread and no device: a fork follows."""

    @abstractmethod
    def runtime(self) -> Runtime: ...

    @abstractmethod
    def devices(self) -> list[DeviceInfo]:
        """Every usable device, the preferred one first."""

    @abstractmethod
    def open_device(self, kind: str) -> Device | None:
        """The first visible device of a kind, of any GPU kind (`gpu`), or the best (`auto`)."""

    @abstractmethod
    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload: ...

    @abstractmethod
    def self_test_workload(self, device: Device) -> SelfTest: ...


class SelfTest(ABC):
    """The primitives with which `doctor` proves a device."""

    @abstractmethod
    def allocate(self, size: int) -> None:
        """Fill `size` bytes of device memory, then free them."""

    @abstractmethod
    def multiply(self, times: int) -> None:
        """Queue matrix products without waiting for them."""

    @abstractmethod
    def fetch(self) -> None:
        """Read the last product on the host, which waits without `synchronize`."""

    @abstractmethod
    def run_dtype(self, dtype: str) -> tuple[str, float]:
        """The dtype that a layer really ran in, and its relative error against exact arithmetic."""


def load_framework(name: str) -> Framework:
    try:
        framework: Framework = import_module(_FRAMEWORKS[name]).FRAMEWORK
    except ModuleNotFoundError as error:
        raise missing_extra(error, name) from None
    return framework


def missing_extra(error: ModuleNotFoundError, extra: str) -> Exception:
    return refusal(
        "missing_extra",
        f"the package {error.name!r} is not installed; "
        f'install it, or run `pip install ".[{extra}]"` in a clone of batchfit',
    )
