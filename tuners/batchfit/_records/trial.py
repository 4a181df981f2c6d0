"""One measurement of one point."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record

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


class Latency(Record):
    p50: float
    p95: float
    calls: int


class Timing(Record):
    """Consecutive steps, with the device synchronised before and after."""

    steps: int
    samples: int
    seconds: float
    tokens: int | None = None
    cpu_seconds: float | None = None
    joules: float | None = None
    utilization: float | None = None


class Trial(Record):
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
