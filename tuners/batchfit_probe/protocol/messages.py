"""What the tuner and the probe say to each other, one JSON object per line."""

from __future__ import annotations

import platform
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from typing import Any


@dataclass(frozen=True)
class DeviceInfo:
    """One device. `id` is what the descriptor's `device` takes, such as `cuda:0`."""

    id: str
    kind: str
    name: str
    total_memory_bytes: int | None
    free_memory_bytes: int | None
    # Each dtype that runs here: "native", "emulated", or "unknown" where only timing can tell.
    dtypes: dict[str, str]
    _: KW_ONLY
    # The process's own memory is the figure that counts (CPU, Apple silicon).
    shares_host_memory: bool = False
    uuid: str | None = None
    driver: str | None = None
    bus_id: str | None = None
    # Whether allocations beyond a cap can be made to fail.
    takes_cap: bool = True
    # It takes a memory cap only before its first tensor.
    is_capped_once: bool = False
    # Dtypes that `auto` leaves out: they cannot run, or run the same way as another.
    not_automatic: tuple[str, ...] = ()


@dataclass(frozen=True)
class Runtime:
    """The software that a figure holds for. `threads` is how many one operation uses."""

    framework: str
    framework_version: str
    python_version: str
    threads: int


@dataclass(frozen=True)
class GpuSupport:
    """What an installed framework was built for; it explains a GPU that goes unused."""

    # Kinds of device, such as `cuda` or `metal`.
    kinds: list[str]
    _: KW_ONLY
    # The release of CUDA that it needs a driver for, such as "13.0".
    cuda: str | None = None
    # As nvcc names them: `sm_80`, `compute_90`. Empty if unknown.
    architectures: list[str] = field(default_factory=list)
    missing_libraries: list[str] = field(default_factory=list)
    # Its own words on why it sees no GPU.
    complaint: str | None = None
    # The processor that its Python was built for.
    machine: str = field(default_factory=platform.machine)
    # Whether torch is installed beside it.
    has_torch: bool = field(default_factory=lambda: find_spec("torch") is not None)


@dataclass(frozen=True)
class Opened:
    """The device that a probe has taken, and the framework on it."""

    device: DeviceInfo
    runtime: Runtime


@dataclass(frozen=True)
class LoaderSettings:
    """How a loader reads ahead: with how many workers, and how many batches for each."""

    workers: int = 0
    prefetch: int | None = None
    # None where the loader has no such setting.
    pin_memory: bool | None = None


@dataclass(frozen=True)
class DataInfo:
    """What is known of the dataset; the defaults suit synthetic data."""

    size: int | None = None
    # How many samples were examined for their size, and whether it varies among them.
    scanned: int | None = None
    varies: bool = False
    # Indices, largest sample first. Later probes of the job get them instead of scanning again.
    largest: list[int] = field(default_factory=list)
    _: KW_ONLY
    # The `LoaderSettings` that the user's loader has; None where there is no loader to measure.
    loader: dict[str, Any] | None = None
    drops_last: bool = False
    # Whether the workload can evaluate too, as a live trainer can.
    has_validation: bool = False
    # Whether its framework can train it for real, as a race and a test of training do.
    can_train: bool = False
    # What the user's own loader or pipeline is set to, which is what they run today.
    batch_size: int | None = None
    # For data that cannot be indexed: the largest length of each axis of each part of a sample.
    largest_shapes: list[list[int]] = field(default_factory=list)
    # What `dataset.source` gave, which decides how a snippet resizes it: "dataset", "stream",
    # "loader", "stream_loader", "batch_sampler", "fixed_sampler", "arrays", "pipeline",
    # "batched_pipeline" or "batches".
    form: str | None = None
    # Warnings about how the data was read, by their code.
    notes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelInfo:
    """The built model. `input_shapes` are those of the loaded batch."""

    model_class: str
    parameters: int
    trainable_parameters: int
    input_shapes: list[list[int]]
    has_batch_norm: bool
    _: KW_ONLY
    # The dtype that the factory's weights had, where running fp32 meant casting them.
    cast_from: str | None = None
    # "random", "pretrained" or "own".
    weights: str = "own"
    repository: str | None = None
    revision: str | None = None
    # A Keras model ignores the global dtype policy, as a saved one does.
    keeps_saved_policy: bool = False
    # It was compiled for XLA by its own settings.
    asks_for_xla: bool = False
    # What `as-is` computes in.
    own_dtype: str | None = None
    # Whether several steps can run without a return to Python.
    groups_steps: bool = False
    # The size of one copy of the gradients.
    trainable_bytes: int | None = None
    # How a step was called: the fields of the report's `Step`.
    step: dict[str, Any] | None = None
    # Its outputs were trained against zero, for want of targets.
    has_stand_in_loss: bool = False
    # For a script: the flag that is varied.
    batch_flag: str | None = None
    # The digest of each file that the answer rests on, by its path from the root. A probe leaves
    # most of them empty for the tuner, which sees the originals.
    files: dict[str, str] = field(default_factory=dict)
    # Those among them that the user's code also writes.
    rewritten: list[str] = field(default_factory=list)
    # The version of each installed distribution that was imported, and the folder that has it.
    packages: dict[str, str] = field(default_factory=dict)
    package_folders: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class WarmUp:
    """A trial's first steps, on the batch that needs the most memory."""

    first_step_seconds: float
    peak_memory_bytes: int | None
    compile_seconds: float | None = None
    # Added by the tuner.
    code_digest: str | None = None


@dataclass(frozen=True)
class Compiling:
    """What the `compile` option has cost so far in a trial. The keys are the trial's."""

    compile_seconds: float
    recompiles: int
    graph_breaks: int | None


@dataclass(frozen=True)
class Block:
    """Consecutive steps between two synchronisations."""

    steps: int
    samples: int
    seconds: float
    peak_memory_bytes: int | None
    # Memory still in use afterwards, allocator caches left out; its growth is a leak.
    held_bytes: int | None = None
    tokens: int | None = None
    cpu_seconds: float | None = None
    # When it ended, by `time.monotonic`. The tuner adds what the GPU's counters show until then.
    ended: float = 0.0
    joules: float | None = None
    utilization: float | None = None
    compiling: Compiling | None = None
    # Where `seconds` is an estimate: how long making it took.
    spent_seconds: float | None = None
    # For generation on real prompts; see `Timing`.
    seconds_at_limit: tuple[float, float, float] | None = None
    # The tuner adds it; see `Timing`.
    host_speed: float | None = None
    # For a watched loop with a loader: the part of `seconds` that waited for it.
    wait_seconds: float | None = None
    # For a watched loop: the time between these steps that is not in `seconds`, by its reason.
    left_out_seconds: dict[str, float] | None = None
    # For several processes: the fields of each one's `RankTiming`. `samples` is then their sum.
    ranks: list[dict[str, Any]] | None = None

    @property
    def wall_seconds(self) -> float:
        return self.spent_seconds or self.seconds


@dataclass(frozen=True)
class Call:
    """One call of `generate`. `tokens` are the new ones, of all its sequences."""

    samples: int
    tokens: int
    seconds: float
    first_token_seconds: float
    # For each later one; None if there is none.
    per_token_seconds: float | None


@dataclass(frozen=True)
class Calls:
    """Calls of `generate`, and the trial's peak after them."""

    calls: list[Call]
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class Answered:
    """One call of `generate` on sampled prompts, which the model ended itself; see `Answers`."""

    prompts: int
    is_shuffled: bool
    new_tokens: int
    lengths: list[tuple[int, int, int]]
    steps: int
    seconds: float
    # Of the same batch, timed as a trial's steps are; None unless that was asked for.
    seconds_at_limit: tuple[float, float, float] | None = None


@dataclass(frozen=True)
class Feed:
    """Steps whose batches came from the real loader."""

    steps: int
    samples: int
    seconds: float
    # Of those seconds, spent waiting for a batch.
    waited: float
    # How many of the host's cores were busy, the loader's included.
    cores: float
    ended: float = 0.0
    utilization: float | None = None

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


@dataclass(frozen=True)
class ValidationData:
    """A trainer's evaluation data: the batch size that it is set to, and how many samples."""

    batch_size: int | None
    size: int | None


@dataclass(frozen=True)
class Validated:
    """Evaluation at one batch size, beside the training state."""

    # Of one batch.
    seconds: float
    peak_memory_bytes: int | None
    # What each sample's results hold until the evaluation ends.
    kept_bytes_per_sample: int


@dataclass(frozen=True)
class Note:
    """A warning for the report: one of the codes of docs/reference.md, and what to do."""

    code: str
    message: str


class Failure(Exception):
    """An operation that did not succeed, sorted into one of the trial statuses."""

    # Keeps TensorFlow's AutoGraph from rewording it.
    ag_pass_through = True

    def __init__(
        self,
        status: str,
        message: str,
        code: str | None = None,
        traceback: str | None = None,
        needs: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, code, traceback, needs)
        self.status = status
        self.message = message
        # Set when no other batch size or dtype could help: the job ends with this error code.
        self.code = code
        self.traceback = traceback
        # What a probe has to start with for the program to run as it does by itself: environment
        # variables, or under `DEVICE` a kind of device.
        self.needs = needs

    def __str__(self) -> str:
        return self.message

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))


# Not a trial status: it becomes `oom` if a smaller batch passed, and `error` if none did.
POSSIBLY_OOM = "possibly_oom"
# Nor is this: the trial is repeated, and becomes `oom` if it is killed again and again.
KILLED = "killed"
DEVICE = "device"


def refusal(code: str, message: str) -> Failure:
    """A mistake in the descriptor or the installation, which needs no traceback."""
    return Failure("error", message, code)
