"""The report: the same JSON in Python, on the command line and over REST.

A figure that was not measured is None.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from batchfit._spec import Spec

if TYPE_CHECKING:
    import optuna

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
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Message(_Record):
    """A warning or an error. docs/codes.md lists the codes."""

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


class Trial(_Record):
    """One visit to a batch size and dtype. `purpose` says why it was made."""

    number: int
    batch_size: int
    dtype: str
    device: str
    runtime: str = "native"
    purpose: Purpose = "search"
    status: TrialStatus = "ok"
    samples_per_second: float | None = None
    peak_memory_bytes: int | None = None
    first_step_seconds: float | None = None
    latency_ms: Latency | None = None
    message: str | None = None
    timings: tuple[Timing, ...] = ()
    memory_growth_bytes_per_step: int | None = None
    elapsed_seconds: float = 0.0


class Loader(_Record):
    workers: int
    prefetch: int | None = None
    pin_memory: bool | None = None
    samples_per_second: float | None = None


class BaselineResult(_Record):
    batch_size: int
    dtype: str
    samples_per_second: float


class Recommendation(_Record):
    batch_size: int
    dtype: str
    device: str
    runtime: str = "native"
    confirmed: bool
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
    cost_per_million_samples: float | None = None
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
    # The commit of a hub's repository.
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
    trials: list[Trial] = []
    warnings: list[Message] = []

    def snippet(self, target: str | None = None) -> str:
        """The recommendation as code for `torch`, `lightning`, `transformers` or `keras`.

        By default, for the likeliest of them.

        Raises:
            BatchfitError: The target is unknown, or there is no recommendation.
        """
        from batchfit._snippets import snippet

        return snippet(self, target)

    def to_optuna(self) -> optuna.Study:
        """The trials as an in-memory study, for `optuna.visualization` and the like."""
        from batchfit._search.export import to_study

        return to_study(self)
