"""What the tuner and the probe say to each other about real training."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OwnOptimizer:
    """The optimizer's class, and its highest rate if the user's code gave it one."""

    name: str
    learning_rate: float | None
    # Of a script: every optimizer's rates, as it was made and after the first update.
    rates: list[float] = field(default_factory=list)
    # Whether several optimizers each follow a loss of their own, as in a GAN.
    are_opposed: bool = False
    # Whether its schedule counts steps that no setting holds, so it cannot follow the batch.
    has_fixed_schedule: bool = False


@dataclass(frozen=True)
class FirstLoss:
    """At the starting weights, without dropout."""

    loss: float
    # Its standard error over the updates.
    error: float
    # The mean gradient, projected on a few fixed directions; empty where it cannot be seen.
    gradient: list[float]


@dataclass(frozen=True)
class RunLength:
    """What a schedule may ask of the user's real run."""

    # On one device; None if that is unknown.
    epoch_batches: int | None
    # New values for a live trainer's settings that count steps.
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RunPlan:
    """One run of training, from the model's starting weights."""

    batch_size: int
    dtype: str
    accumulation: int
    learning_rate: float
    warmup_seconds: float
    # Of the batches' order and of dropout. The weights are those of the job's seed.
    seed: int
    # The same for every run, so that their losses can be compared.
    held_out_samples: int
    held_out_batch_size: int
    # Set where the run keeps the user's own schedule; a race overrules it.
    length: RunLength | None = None


@dataclass(frozen=True)
class Trained:
    """A run so far. The loss may be NaN."""

    steps: int
    seconds: float
    loss: float
    warmup_steps: int | None
    peak_memory_bytes: int | None
