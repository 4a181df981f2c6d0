"""The report: the same JSON in Python, on the command line and over REST.

A figure that was not measured is None.
"""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict

from batchfit._spec import Spec

TrialStatus = Literal[
    "ok",
    "pruned",
    "oom",
    "over_budget",
    "size_limit",
    "unsupported",
    "numerics",
    "timeout",
    "crashed",
    "error",
]
Purpose = Literal["search", "finalist", "confirm", "baseline"]
StopReason = Literal["converged", "time_limit", "cancelled", "failed"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), allow_inf_nan=False)


class Message(_Record):
    """A warning, a piece of advice or an error. docs/codes.md lists the codes."""

    code: str
    message: str


class Latency(_Record):
    p50: float
    p95: float
    calls: int


class Timing(_Record):
    """Consecutive steps, with the device synchronised before and after."""

    steps: int
    samples: int
    seconds: float
    tokens: int | None = None
    cpu_seconds: float | None = None
    joules: float | None = None
    utilization: float | None = None


class Trial(_Record):
    """One visit to a batch size and dtype. `purpose` says why it was made."""

    number: int
    batch_size: int
    dtype: str
    device: str
    device_name: str | None = None
    runtime: str = "native"
    purpose: Purpose = "search"
    status: TrialStatus = "ok"
    samples_per_second: float | None = None
    peak_memory_bytes: int | None = None
    first_step_seconds: float | None = None
    compile_seconds: float | None = None
    latency_ms: Latency | None = None
    message: str | None = None
    timings: tuple[Timing, ...] = ()
    memory_growth_bytes_per_step: int | None = None
    elapsed_seconds: float = 0.0
    # Of the project's Python files, so that a resumed job notices an edit.
    code_digest: str | None = None


class Loader(_Record):
    workers: int
    prefetch: int | None = None
    pin_memory: bool | None = None
    samples_per_second: float | None = None


class BaselineResult(_Record):
    batch_size: int
    dtype: str
    samples_per_second: float


class StepSplit(_Record):
    """One step at the recommended size, with the user's loader as given."""

    data_wait_ms: float | None = None
    transfer_ms: float | None = None
    compute_ms: float
    end_to_end_samples_per_second: float | None = None
    # Of all the cores that the job may use.
    host_cpu_share: float | None = None
    device_utilization: float | None = None
    # From copying the next batch on a second stream.
    overlap_speedup: float | None = None


class Figure(_Record):
    value: int | float
    basis: Literal["measured", "extrapolated"]


class RuleOfThumb(_Record):
    """For the recommended dtype. A figure is None where the fit behind it is poor."""

    step_ms: Figure | None = None
    sample_ms: Figure | None = None
    fixed_memory_bytes: Figure | None = None
    sample_memory_bytes: Figure | None = None
    # The smallest that reaches 90% of the peak throughput.
    efficient_batch_size: Figure | None = None
    largest_batch_size: Figure | None = None


class Flops(_Record):
    per_second: float
    # Of a matrix product on this device in this dtype.
    peak_per_second: float | None = None
    share: float | None = None


class Crossover(_Record):
    """Which of the two best devices is the faster on each side of a batch size."""

    batch_size: int
    below: str
    above: str


class Recommendation(_Record):
    batch_size: int
    dtype: str
    device: str
    device_name: str | None = None
    runtime: str = "native"
    confirmed: bool
    # False if other processes used the device meanwhile.
    quiet: bool = True
    accumulation_steps: int = 1
    samples_per_second: float
    samples_per_second_interval: tuple[float, float] | None = None
    tokens_per_second: float | None = None
    peak_memory_bytes: int | None = None
    latency_ms: Latency | None = None
    speedup: float | None = None
    baseline: BaselineResult | None = None
    steps_per_epoch: int | None = None
    bottleneck: Literal["compute", "overhead", "memory", "input", "transfer"] | None = None
    loader: Loader | None = None
    steps_per_execution: int | None = None
    steps_per_execution_speedup: float | None = None
    step: StepSplit | None = None
    rule_of_thumb: RuleOfThumb | None = None
    flops: Flops | None = None
    compile_seconds: float | None = None
    joules_per_sample: float | None = None
    seconds_per_epoch: float | None = None
    price_per_hour: float | None = None
    cost_per_million_samples: float | None = None
    cost_per_epoch: float | None = None
    reason: str


class Device(_Record):
    id: str
    kind: str
    name: str
    total_memory_bytes: int | None = None
    free_memory_bytes: int | None = None
    shares_host_memory: bool = False
    dtypes: dict[str, str] = {}
    driver: str | None = None
    framework: str
    framework_version: str
    threads: int | None = None
    # The machine that has it, in a service's list.
    node: str | None = None


class Environment(_Record):
    devices: list[Device]
    driver: str | None
    framework: str
    framework_version: str
    python_version: str
    threads: int
    host: str
    batchfit_version: str


class Workload(_Record):
    model_class: str
    parameters: int
    trainable_parameters: int
    # Of one batch at the size that was confirmed, or else the first that ran.
    input_shapes: list[list[int]]
    # What the timings and the numerics check saw.
    weights: Literal["random", "pretrained", "own"] = "own"
    # A hub's repository and its commit.
    repository: str | None = None
    revision: str | None = None
    # A Keras model ignores the global dtype policy, as a saved one does.
    keeps_saved_policy: bool = False
    dataset_size: int | None = None
    samples_scanned: int | None = None
    samples_vary_in_size: bool | None = None
    # SHA-256 of each project file that was imported, by its path from the root.
    files: dict[str, str] = {}


class Report(_Record):
    """Everything that a job measured and concluded."""

    schema_version: int = 1
    spec: Spec
    status: Literal["succeeded", "failed", "cancelled"]
    error: Message | None = None
    stop_reason: StopReason
    elapsed_seconds: float
    memory_budget_bytes: int | None = None
    fingerprint: str | None = None
    origin: Literal["local", "service", "published"] = "local"
    workload: Workload | None = None
    environment: Environment | None = None
    recommendation: Recommendation | None = None
    devices: list[Recommendation] = []
    crossover: Crossover | None = None
    trials: list[Trial] = []
    warnings: list[Message] = []
    advice: list[Message] = []
