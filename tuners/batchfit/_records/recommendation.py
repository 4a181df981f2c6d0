"""The answer for one device, and the figures that explain it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import field_serializer

from batchfit._records.base import Record
from batchfit._records.learning import Learning
from batchfit._records.ranks import Rank
from batchfit._records.same_result import SameResult
from batchfit._records.trial import Latency, Options
from batchfit._records.whole_run import Bound
from batchfit._secrets.arguments import mask_command, restore_command

Bottleneck = Literal["compute", "overhead", "memory", "input", "transfer"]
Verdict = Literal["use", "keep", "inconclusive"]
BaselineSource = Literal["stated", "observed", "assumed"]


class Loader(Record):
    """The advised settings of the data loader."""

    workers: int
    """Worker processes, or parallel calls in tf.data."""
    prefetch: int | None = None
    """Batches read ahead."""
    pin_memory: bool | None = None
    """Null where the loader has no such setting."""
    samples_per_second: float | None = None
    """End to end, with these settings."""


class BaselineResult(Record):
    """The setting that the answer is compared with."""

    batch_size: int
    """Samples a step on one device."""
    dtype: str
    """Its precision."""
    samples_per_second: float
    """The model's throughput, without the loader."""
    end_to_end_samples_per_second: float | None = None
    """With your loader as given."""
    source: BaselineSource | None = None
    """`stated` in the descriptor, `observed` in your loader, or else `assumed`."""
    run_seconds: float | None = None
    """Its whole run, estimated; null if the length is unknown."""
    cost_per_run: float | None = None
    """The same at the device's price."""


class StepSplit(Record):
    """One step at the recommended size, with the user's loader as given."""

    data_wait_ms: float | None = None
    """Lost to waiting for a batch."""
    transfer_ms: float | None = None
    """Copying a batch to the device."""
    compute_ms: float
    """The model's own part."""
    end_to_end_samples_per_second: float | None = None
    """The throughput of all of it."""
    host_cpu_share: float | None = None
    """The busy share of all the cores that the job may use."""
    device_utilization: float | None = None
    """The share of the time in which the GPU ran a kernel."""
    overlap_speedup: float | None = None
    """The gain from copying the next batch on a second stream."""


class Figure(Record):
    """A number, with how it is known."""

    value: int | float
    """In the unit that its key names."""
    basis: Literal["measured", "extrapolated"]
    """`extrapolated` if it lies beyond the sizes that ran."""


class RuleOfThumb(Record):
    """For the recommended dtype. A figure is None where the fit behind it is poor."""

    step_ms: Figure | None = None
    """A step's fixed cost."""
    sample_ms: Figure | None = None
    """What each sample adds to a step."""
    fixed_memory_bytes: Figure | None = None
    """Memory with no samples."""
    sample_memory_bytes: Figure | None = None
    """What each sample adds to it."""
    efficient_batch_size: Figure | None = None
    """The smallest that reaches 90% of the peak throughput."""
    largest_batch_size: Figure | None = None
    """The largest that fits the budget."""


class Flops(Record):
    """Floating-point operations, from the framework's own counter."""

    per_second: float
    """At the recommended size."""
    peak_per_second: float | None = None
    """Of a matrix product on this device in this dtype."""
    share: float | None = None
    """The first over the second."""


class Crossover(Record):
    """Which of the two best devices is the faster on each side of a batch size."""

    batch_size: int
    """Where the lead changes."""
    below: str
    """The faster device for smaller batches."""
    above: str
    """The faster device for larger ones."""


class OptionResult(Record):
    """What one option gained, lost or broke."""

    name: str
    """As the descriptor names it."""
    value: bool | int | None = None
    """The value that was tried; null if none was."""
    outcome: Literal["on", "no_gain", "slower", "failed", "skipped"]
    """Only one that is `on` is part of the answer."""
    message: str | None = None
    """Why it failed or was skipped, or what else decided."""
    batch_size: int | None = None
    """At which it was measured."""
    speedup: float | None = None
    """Over the same setting without it. With `objective: energy`, in samples for each joule."""
    speedup_interval: tuple[float, float] | None = None
    """Its 95% interval."""
    memory_ratio: float | None = None
    """The peak memory with it, over that without."""
    compile_seconds: float | None = None
    """What compiling adds to a run, recompiling included."""
    recompiles: int | None = None
    """How many steps compiled after the first."""
    graph_breaks: int | None = None
    """How often PyTorch's compiler had to end a graph early."""
    payback_steps: int | None = None
    """After how many batches the gain has made up for `compile_seconds`."""


class SpeedupPart(Record):
    """One step on the way from the baseline to the answer."""

    setting: str
    """What changes, such as `batch size 64 in bf16` or `channels_last`."""
    speedup: float
    """Over the step before. Each is measured apart, so their product is near the answer's only."""


class SettingChange(Record):
    """One value that the answer changes in your program."""

    setting: str
    """`batch_size`, `accumulation_steps`, `dtype`, `learning_rate`, an option's name, or
    `step_count` for a number of steps that follows the effective batch."""
    before: bool | int | float | str | None = None
    """What it runs with today; null if that could not be seen."""
    after: bool | int | float | str
    """What the answer sets it to."""
    where: str
    """The flag that holds it, or its file and line, as in `train.py:12`."""


class Recommendation(Record):
    """The setting to use on one device."""

    batch_size: int
    """Samples a step on one device."""
    dtype: str
    """The precision, such as `fp32`, `bf16` (mixed) or `bf16-true` (cast weights)."""
    options: Options = {}
    """Other settings to switch on; empty when there is none."""
    option_results: list[OptionResult] = []
    """What came of each of the descriptor's `options`."""
    speedup_parts: list[SpeedupPart] = []
    """With `options`: the gain of each step from the baseline to the answer."""
    device: str
    """The device's id, such as `cpu` or `cuda:0`."""
    device_name: str | None = None
    """The device's product name."""
    runtime: str = "native"
    """`native`, or the compiler that ran the model."""
    verdict: Verdict | None = None
    """`use` this setting, `keep` your baseline, or `inconclusive`: the search barely began, and
    this is only the best so far."""
    seconds_needed: float | None = None
    """For an inconclusive search, an estimate of the `limits.time` that it needs."""
    confirmed: bool
    """Whether it held in a longer run in a newly started process."""
    quiet: bool = True
    """False if other processes used the device meanwhile."""
    accumulation_steps: int = 1
    """Batches for each optimizer step, to reach `limits.effective_batch_size`."""
    learning_rate: float | None = None
    """The rate to train with; null where yours stays, or a race's loss did not fall enough."""
    same_result: SameResult | None = None
    """For `objective: training_time`: why it is expected to train as good a model as yours."""
    learning: Learning | None = None
    """For `objective: learning`: what the race showed."""
    eval_batch_size: int | None = None
    """For a trainer with evaluation data: a size that fits beside the training state."""
    samples_per_second: float | None
    """The model's throughput, without the loader; of several processes, their sum. Null only if
    it is `estimated` from one rank."""
    samples_per_second_interval: tuple[float, float] | None = None
    """Its 95% interval."""
    tokens_per_second: float | None = None
    """For text, padding left out. For generation, the new tokens."""
    first_token_ms: float | None = None
    """For generation: until a batch of the longest prompts has its first tokens."""
    per_token_ms: float | None = None
    """For generation: the mean for each of its later tokens."""
    estimated: bool = False
    """For generation: whether the rates are the shortcut's, since no full call fitted the time.
    For `world_size` ranks: whether only the first ran, and the others were pretended."""
    ranks: list[Rank] = []
    """For several processes: each one's figures. `batch_size` is then one rank's, and
    `peak_memory_bytes` the highest."""
    setting_counts: Literal["one_rank", "all_ranks"] | None = None
    """For several processes: whether the script's own setting is one rank's batch, or the total."""
    prompts_sampled: int | None = None
    """For generation: on how many real answers' lengths the rates rest; null if every answer is
    taken to run to the limit."""
    peak_memory_bytes: int | None = None
    """The most memory in use, the warm-up included; over the parts in `memory_covers`, if set."""
    memory_covers: list[str] | None = None
    """For a script or a trainer: the parts of the run whose memory was measured, of `start`,
    `training`, `inference`, `validation`, `saving`, `longest_samples`, `all_epochs` and `end`."""
    run_seconds: float | None = None
    """The whole run, estimated, with start-up, validation and saving; null if it has no length."""
    run_bound: Bound | None = None
    """What ends it: `epochs`, `updates`, `steps_per_epoch`, `environment_steps` or `unknown`."""
    may_stop_early: bool = False
    """Whether the program has early stopping, so that `run_seconds` is the longest it can take."""
    latency_ms: Latency | None = None
    """Of individually synchronised calls."""
    speedup: float | None = None
    """`samples_per_second` over the baseline's."""
    speedup_interval: tuple[float, float] | None = None
    """Its 95% interval, from the answer and the baseline measured in alternation."""
    end_to_end_speedup: float | None = None
    """The same ratio with your loader as given, which is the gain that you will see."""
    end_to_end_speedup_interval: tuple[float, float] | None = None
    """Its 95% interval."""
    baseline: BaselineResult | None = None
    """What it is compared with; null if that could not run."""
    steps_per_epoch: int | None = None
    """Optimizer steps in one pass over the data."""
    bottleneck: Bottleneck | None = None
    """What limits the throughput."""
    loader: Loader | None = None
    """The advised settings of your loader."""
    steps_per_execution: int | None = None
    """For Keras, where running several steps in one call pays."""
    steps_per_execution_speedup: float | None = None
    """What that measured."""
    step: StepSplit | None = None
    """Where a step's time goes."""
    rule_of_thumb: RuleOfThumb | None = None
    """Time and memory at other sizes."""
    flops: Flops | None = None
    """How much of the device's arithmetic is used."""
    compile_seconds: float | None = None
    """Where compiling is a step of its own, or the `compile` option is on."""
    joules_per_sample: float | None = None
    """From the GPU's energy counter."""
    seconds_per_epoch: float | None = None
    """End to end where that was measured."""
    price_per_hour: float | None = None
    """The device's price, from the descriptor."""
    cost_per_million_samples: float | None = None
    """In the price's currency."""
    cost_per_million_tokens: float | None = None
    """The same for the tokens of `tokens_per_second`."""
    cost_per_epoch: float | None = None
    """For all `world_size` devices."""
    cost_per_run: float | None = None
    """The same for `run_seconds`."""
    left_out: dict[str, float] | None = None
    """For a script: the shares of the watched time that are not in the rate, as `validation`,
    `saving` and `between_epochs`. Start-up is not watched time."""
    changes: list[SettingChange] | None = None
    """For a script: how `command` and `patch` differ from the way that you run it."""
    command: str | None = None
    """For a script: the shell line that runs it with this setting, from `root`. Tokens and
    passwords are masked, except in this attribute of the Python caller who supplied them."""
    patch: str | None = None
    """For a script: the changes to its files, as a unified diff against `root` that `git apply`
    takes. Null when `command` says everything."""
    reason: str
    """The answer in a sentence."""

    @property
    def _rate(self) -> float:
        """For arithmetic, where an answer without a rate is the slowest."""
        return self.samples_per_second or 0.0

    @property
    def _devices(self) -> int:
        """How many its rate was measured on. Ranks on a CPU share one."""
        return len({rank.device for rank in self.ranks}) or 1

    @field_serializer("command")
    def _masked_command(self, command: str | None) -> str | None:
        return command and mask_command(command)

    def _with_secrets(self, argv: Sequence[str]) -> Self:
        """With a `command` that runs, for the caller who supplied these arguments."""
        if not (argv and self.command):
            return self
        return self.model_copy(update={"command": restore_command(self.command, argv)})

    def __repr_args__(self) -> list[tuple[str, object]]:
        """All the fields would fill a screen."""
        return [(name, getattr(self, name)) for name in ("batch_size", "dtype", "device", "reason")]
