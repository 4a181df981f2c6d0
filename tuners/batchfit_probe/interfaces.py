"""What a framework must provide. The session does all timing through these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any, ClassVar

from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    Answered,
    Call,
    Compiling,
    DataInfo,
    DeviceInfo,
    Failure,
    GpuSupport,
    LoaderSettings,
    ModelInfo,
    Note,
    Runtime,
    ValidationData,
    refusal,
)
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan
from batchfit_probe.protocol.trainer_messages import TrainerSettings, WholeRunPlan


class Device(ABC):
    """One opened device. Memory is what a limit would hit; None where it cannot be read."""

    kind: ClassVar[str]
    info: DeviceInfo
    # Which of the visible ones it is. A rank sets its own number before it opens its device.
    _index: ClassVar[int] = 0

    @classmethod
    @abstractmethod
    def count(cls) -> int:
        """How many of this kind are visible. Constructing one opens the first."""

    @classmethod
    @abstractmethod
    def describe(cls, index: int) -> DeviceInfo:
        """The visible device with this number, without opening it for good."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work."""

    @abstractmethod
    def set_cap(self, size: int) -> None:
        """Make allocations beyond `size` bytes fail, where the framework can."""

    @abstractmethod
    def reset_peak(self) -> None:
        """Start a new peak from what is in use now."""

    @abstractmethod
    def peak_bytes(self) -> int | None:
        """The most memory in use since `reset_peak`."""

    @abstractmethod
    def held_bytes(self) -> int | None:
        """Memory in live objects, without the allocator's cache."""

    @abstractmethod
    def empty_cache(self) -> None:
        """Give back the memory that the allocator keeps for later."""

    def _searches_kernels(self) -> bool:
        """Whether the first step on a shape tries kernels with all the scratch memory that it can
        get, and skips those that do not fit. Its peak is then more than any step needs."""
        return False

    def _make_current(self) -> None:  # noqa: B027
        """For the calling thread, where several are visible."""

    def _is_busy(self) -> bool:
        """Whether queued work is still running, where that can be asked without waiting."""
        return False

    def _prepares_shapes(self) -> bool:
        """Whether the first step on a shape takes far longer than the next."""
        return self._searches_kernels() or self.kind in ("mps", "metal")

    def _count_live_tensors(self) -> None:  # noqa: B027
        """For shapes that keep changing, which fill a caching allocator up to its cap. From now on
        the peak leaves the cache out."""

    def _forget_kernel_search(self) -> bool:
        """Call it after such a first step. True if another must show the peak."""
        if searches := self._searches_kernels():
            self.synchronize()
            self.empty_cache()
            self.reset_peak()
        return searches


class Workload(ABC):
    """A model with its data on one device."""

    data = DataInfo()
    # Of the latest `prepare`, where compiling is a step of its own.
    compile_seconds: float | None = None

    def use_options(self, options: Mapping[str, bool | int]) -> None:
        """Take the settings that a trial tries besides its size and dtype. Called before each
        `prepare`; those left out are off."""
        if options:
            raise Failure("unsupported", f"this backend cannot try {', '.join(options)}")

    # How many batches make an update. It is set before `prepare`.
    _accumulation = 1

    @abstractmethod
    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        """Build whatever this size and dtype need, and load the most demanding batch."""

    def warm_up_step(self) -> bool:
        """Run one step; True once a step has run with all lazily made state in place."""
        self.compute()
        self.update()
        return True

    def _end_warm_up(self) -> None:  # noqa: B027
        """Raise a Failure unless the options took effect."""

    def _compiling(self) -> Compiling | None:
        return None

    @abstractmethod
    def load_typical_batch(self) -> int:
        """Put a batch on the device, and return how many samples it really holds."""

    def load_block(self, steps: int) -> Iterator[tuple[int, int]]:
        """Put one batch after another on the device, and for each yield how many steps to take on
        it and how many samples it holds. The steps add up to `steps` or more."""
        yield steps, self.load_typical_batch()

    def load_next_batch(self) -> None:  # noqa: B027
        """Where batches differ in their cost, put another on the device."""

    @abstractmethod
    def compute(self) -> None:
        """Queue the forward pass, and in training the loss and backward pass."""

    def update(self) -> None:  # noqa: B027
        """Queue the optimizer step, if training and `compute` has not done it."""

    def _take_steps(self, done: int, count: int) -> None:
        """Queue `count` more steps of a timed block that has had `done`."""
        for step in range(done + 1, done + count + 1):
            self.compute()
            if step % self._accumulation == 0:
                self.update()

    def _seconds_owed(self, done: int, timed: Callable[[Callable[[], object]], float]) -> float:
        """What a block of `done` steps lacks of its share of the updates."""
        rest = done % self._accumulation
        return timed(self.update) * rest / self._accumulation if rest else 0.0

    def call(self) -> None:
        """One step from a batch in host memory to its result in host memory."""
        self.compute()
        self.update()

    def output_bytes(self) -> int:
        """How much host memory `call` takes for its copy of a result like the latest."""
        return 0

    def _gathered_bytes(self) -> int:
        """What the user's run collects on this device from their others, in each step."""
        return 0

    def require_finite(self) -> None:  # noqa: B027
        """Raise a `numerics` Failure if the latest result was not finite."""

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        """Check `dtype`'s results, against fp32 on `reference_size` samples if that is given."""
        advice = "Compare a short run with fp32 on the CPU before relying on them."
        return [Note("numerics_partial", f"This backend does not check its results. {advice}")]

    def release(self) -> None:  # noqa: B027
        """Drop everything that belongs to the current batch size."""

    @abstractmethod
    def describe(self) -> ModelInfo:
        """The model and the loaded batch, after a warm-up."""

    def tokens(self) -> int | None:
        """How many tokens the loaded batch holds, padding left out; None if it is not text."""
        return None

    def put(self, batch: Any) -> int:
        """Copy a batch from host memory to the device, and return how many samples it holds."""
        raise NotImplementedError

    def host_batch(self, batch_size: int) -> Any:
        """A typical batch in host memory, for `put`; None where copies cannot be timed."""
        return None

    def stream(self, settings: LoaderSettings | None) -> Iterator[Any]:
        """Batches without end from the user's loader, as given or with these settings. Needed
        only where `data.loader` is set."""
        raise NotImplementedError

    def overlapped_step(self, batch: Any) -> Callable[[], object] | None:
        """A step during which the next `batch` is copied over, where that can be done."""
        return None

    def flops_per_sample(self) -> float | None:
        """From the framework's own counter. It may leave another batch loaded."""
        return None

    def several_steps(self, count: int) -> Callable[[], object] | None:
        """A call that runs `count` steps without returning to Python, where there is one."""
        return None

    def _learner(self) -> Learner:
        raise refusal("unsupported", "`objective: learning` needs PyTorch or Keras; use another")


class Learner(ABC):
    """Trains a workload's model for real, on all of its data but a few held-out samples."""

    @abstractmethod
    def begin(self, plan: RunPlan) -> OwnOptimizer:
        """Go back to the starting weights, with a new optimizer. Refuses what cannot be raced."""

    @abstractmethod
    def step(self, learning_rate: float) -> None:
        """Queue one update, on fresh batches. Under the user's schedule, the rate is its peak."""

    @abstractmethod
    def held_out_loss(self) -> float: ...

    @abstractmethod
    def held_out_gradient(self) -> list[float]:
        """That of the updates which the held-out batches make, without dropout, and projected on a
        few fixed directions. Empty where it cannot be seen. No weight moves."""


class OwnRun(ABC):
    """The user's whole training, ready to start."""

    @abstractmethod
    def own_code(self) -> tuple[list[FunctionType], dict[str, str]]:
        """The functions in it that the user wrote, and the texts of their files by name."""

    @abstractmethod
    def run(self) -> None: ...


class WholeTraining(ABC):
    """A workload that brings a whole training, with its length."""

    @abstractmethod
    def settings(self) -> TrainerSettings: ...

    @abstractmethod
    def own_run(self, plan: WholeRunPlan) -> OwnRun:
        """In a process that has run no trial."""


class Validating(ABC):
    """A workload that may have evaluation data beside its training data."""

    @abstractmethod
    def validation_data(self) -> ValidationData | None: ...

    @abstractmethod
    def validation_batches(self, size: int, is_worst: bool) -> list[Any]:
        """A batch in host memory from each evaluation loader."""

    @abstractmethod
    def validate(self, batches: list[Any]) -> int:
        """Evaluate them. Returns the bytes that their results hold until an evaluation ends."""


class Generating(ABC):
    """A workload whose step is a call of `generate`, or a shortcut that estimates one."""

    @abstractmethod
    def load_longest_batch(self) -> int:
        """Put the longest prompts on the device, and return how many there are."""

    @abstractmethod
    def time_call(self, in_full: bool) -> Call: ...

    @abstractmethod
    def take_skipped_seconds(self) -> float | None:
        """What the shortcut has saved since this was last asked; None if there is no shortcut."""

    @abstractmethod
    def take_seconds_at_limit(self) -> tuple[float, float, float] | None:
        """The parts of the steps since this was last asked; None unless answers may end early."""

    @abstractmethod
    def answer(self, start: int, with_estimate: bool) -> Answered:
        """Answer a batch of the sampled prompts from `start` on, as the user's own call would."""


class Framework(ABC):
    """Lists and opens devices, and makes a job's workload. A process makes one, before any fork."""

    def preload(self, job: Job) -> None:  # noqa: B027
        """Import what the job will need, starting no thread and no device: a fork follows."""

    @abstractmethod
    def runtime(self) -> Runtime:
        """The versions and the thread count that the answer holds for."""

    @abstractmethod
    def device_kinds(self) -> Mapping[str, type[Device]]:
        """By kind, the preferred one first."""

    def devices(self) -> list[DeviceInfo]:
        kinds = self.device_kinds().values()
        return [kind.describe(index) for kind in kinds for index in range(kind.count())]

    def open_device(self, kind: str) -> Device | None:
        """The first visible device of a kind, of any GPU kind (`gpu`), or the best (`auto`)."""
        for name, device in self.device_kinds().items():
            is_wanted = kind in (name, "auto") or (kind == "gpu" and name != "cpu")
            if is_wanted and device.count():
                return device()
        return None

    @abstractmethod
    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        """`known` is what an earlier probe of the job found out about the data."""

    def self_test_workload(self, device: Device) -> SelfTest:
        raise Failure("unsupported", "this backend has no self-test")

    def _gpu_support(self) -> GpuSupport | None:
        return None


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

    def product(self, dtype: str, side: int) -> Callable[[], object]:
        """A call that queues one product of square matrices. Needed where FLOPs are counted."""
        raise NotImplementedError

    @abstractmethod
    def run_dtype(self, dtype: str) -> tuple[str, float]:
        """The dtype that a layer really ran in, and its relative error against exact arithmetic."""
