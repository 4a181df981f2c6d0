"""The answer for one device, and the figures that explain it."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record
from batchfit._records.trial import Latency


class Loader(Record):
    workers: int
    prefetch: int | None = None
    pin_memory: bool | None = None
    samples_per_second: float | None = None


class BaselineResult(Record):
    batch_size: int
    dtype: str
    samples_per_second: float


class StepSplit(Record):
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


class Figure(Record):
    value: int | float
    basis: Literal["measured", "extrapolated"]


class RuleOfThumb(Record):
    """For the recommended dtype. A figure is None where the fit behind it is poor."""

    step_ms: Figure | None = None
    sample_ms: Figure | None = None
    fixed_memory_bytes: Figure | None = None
    sample_memory_bytes: Figure | None = None
    # The smallest that reaches 90% of the peak throughput.
    efficient_batch_size: Figure | None = None
    largest_batch_size: Figure | None = None


class Flops(Record):
    per_second: float
    # Of a matrix product on this device in this dtype.
    peak_per_second: float | None = None
    share: float | None = None


class Crossover(Record):
    """Which of the two best devices is the faster on each side of a batch size."""

    batch_size: int
    below: str
    above: str


class Recommendation(Record):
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
