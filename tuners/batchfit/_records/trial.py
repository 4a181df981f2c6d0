"""One measurement of one point."""

from __future__ import annotations

from typing import Literal

from batchfit._records.answers import Answers
from batchfit._records.base import Message, Record
from batchfit._records.learning import TrainingRun
from batchfit._records.ranks import RankTiming
from batchfit._records.same_result import TrainingTest
from batchfit._records.whole_run import WholeRun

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
    "interrupted",
]
Purpose = Literal[
    "search",
    "finalist",
    "confirm",
    "baseline",
    "comparison",
    "recheck",
    "option",
    "repeat",
    "race",
    "whole_run",
    "training_test",
]
StopReason = Literal["converged", "time_limit", "cancelled", "failed"]
Options = dict[str, bool | int]
# The statuses of a trial that did not fit.
NO_ROOM = ("oom", "over_budget")


class Latency(Record):
    """Milliseconds from a batch in host memory to its result in host memory."""

    p50: float
    """The median call."""
    p95: float
    """The 95th percentile."""
    calls: int
    """How many calls were timed."""


class Timing(Record):
    """Consecutive steps, with the device synchronised before and after."""

    steps: int
    """How many batches ran."""
    samples: int
    """How many samples they held."""
    seconds: float
    """Their wall time; for generation by the shortcut, an estimate of it."""
    spent_seconds: float | None = None
    """Where `seconds` is an estimate: how long making it took."""
    seconds_at_limit: tuple[float, float, float] | None = None
    """For generation on real prompts: the time if every answer ran to the limit, in three parts.
    Calls that make the share `x` of their later tokens take `1`, `2x - x^2` and `x^2` of them."""
    tokens: int | None = None
    """How many tokens they held, padding left out."""
    cpu_seconds: float | None = None
    """The probe's processor time, over all threads."""
    joules: float | None = None
    """From the GPU's energy counter."""
    utilization: float | None = None
    """The share of the time in which the GPU ran a kernel."""
    host_speed: float | None = None
    """On a CPU, for an option's run: rounds a second of a fixed loop run next."""
    wait_seconds: float | None = None
    """For a script with a `DataLoader`: the part of `seconds` in which its loop waited for that."""
    left_out_seconds: dict[str, float] | None = None
    """For a script: time between these steps that is not in `seconds`, by what it went to."""
    ranks: tuple[RankTiming, ...] | None = None
    """For several processes: each one's part. `samples` is their sum, and `steps` one rank's."""

    @property
    def _spent(self) -> float:
        return self.spent_seconds or self.seconds


class Tried(Record):
    """The option that a trial tries, and the setting in the same dtype that it has to beat."""

    name: str
    """The option, as the descriptor names it."""
    batch_size: int
    """That setting's batch size."""
    options: Options = {}
    """The options that are on in it."""


class Trial(Record):
    """One visit to a batch size and dtype."""

    number: int
    """Its place in the job, from 0."""
    batch_size: int
    """Samples a step on one device."""
    dtype: str
    """The precision, such as `fp32`, `bf16` (mixed) or `bf16-true` (cast weights)."""
    options: Options = {}
    """Other settings that were on; empty when none was."""
    device: str
    """The device's id, such as `cpu` or `cuda:0`."""
    device_name: str | None = None
    """The device's product name."""
    runtime: str = "native"
    """`native`, or the compiler that ran the model."""
    purpose: Purpose = "search"
    """Why it was made. `comparison` is a further run of the answer against the baseline,
    `recheck` asks whether a size that worked still does, `option` is a run with or without an
    option that is being tried, `repeat` is a further long run of a fixed size, `race` is real
    training for `objective: learning`, `whole_run` takes the program to its end, and
    `training_test` asks whether a setting learns as yours does."""
    tried: Tried | None = None
    """For a run with an option that is being tried."""
    status: TrialStatus = "ok"
    """How it ended. `interrupted` says nothing about the point: time ran out, the job was
    cancelled, or something else stopped the probe."""
    samples_per_second: float | None = None
    """The model's throughput, without the loader."""
    peak_memory_bytes: int | None = None
    """The most memory in use, the warm-up included."""
    reserved_memory_bytes: int | None = None
    """Kept free beside that: on several devices, training holds a second copy of the gradients."""
    first_step_seconds: float | None = None
    """The first step, which includes kernel search and lazy set-up."""
    compile_seconds: float | None = None
    """Where compiling is a step of its own; with the `compile` option, all steps that compiled."""
    recompiles: int | None = None
    """With the `compile` option: how many steps compiled after the first."""
    graph_breaks: int | None = None
    """With PyTorch's `compile` option: how often the compiler had to end a graph early."""
    startup_seconds: float | None = None
    """Spent on starting a probe and loading the data; null if a running one was used."""
    in_place: bool = False
    """For a script: whether it was already running, and was handed batches of this setting."""
    latency_ms: Latency | None = None
    """Of individually synchronised calls."""
    first_token_ms: float | None = None
    """For generation: until the longest prompts have their first tokens."""
    per_token_ms: float | None = None
    """For generation: the mean for each of their later tokens."""
    message: str | None = None
    """Why it did not pass."""
    data_ended: bool = False
    """For a script: whether it failed because its data holds less than one batch of this size."""
    timings: tuple[Timing, ...] = ()
    """The blocks of steps that the throughput comes from."""
    end_to_end: Timing | None = None
    """Steps whose batches came from your loader."""
    full_calls: Timing | None = None
    """For generation by the shortcut: the real calls that confirmed it."""
    answers: Answers | None = None
    """For generation on real prompts: the calls that showed how long answers are."""
    learning_rate: float | None = None
    """Where the trial sets one."""
    training: TrainingRun | None = None
    """For a run of a race: its losses."""
    training_test: TrainingTest | None = None
    """For a test of training: its losses."""
    whole_run: WholeRun | None = None
    """For a run to the program's end: its length, and what was seen of it."""
    memory_growth_bytes_per_step: int | None = None
    """How fast memory kept growing in a long run; 0 if it did not."""
    elapsed_seconds: float = 0.0
    """All that the trial took."""
    code_digest: str | None = None
    """Of the project's Python files, so that an edit is noticed."""
    warnings: tuple[Message, ...] = ()
    """What the probe remarked on meanwhile."""
    hurried: bool = False
    """Whether the search was cut short to make time for it."""
    resumed: bool = False
    """Whether it was carried over from the job that this one goes on from."""
