"""What the tuner and the probe say to each other about a live trainer's own run."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TrainerSettings:
    """As the user has them. Each goes by its place in their code, such as `args.max_steps`."""

    # By `batch_size`, `accumulation_steps`, `dtype` and `learning_rate`.
    places: dict[str, str]
    # None where the model's own step decides when to update.
    accumulation: int | None
    # The attributes that may hold the learning rate, with their values.
    rates: dict[str, float] = field(default_factory=dict)
    # The settings that count updates, and those that count batches.
    updates: dict[str, int] = field(default_factory=dict)
    batches: dict[str, int] = field(default_factory=dict)
    # The counts that must stay a multiple of another.
    multiples: dict[str, str] = field(default_factory=dict)
    # What ends the run; None where only running it can tell.
    bound: str | None = None
    # Why its training cannot be tested, as a clause.
    why_untestable: str | None = None
    may_stop_early: bool = False


@dataclass(frozen=True)
class WholeRunPlan:
    """One real `train()` or `fit()`."""

    batch_size: int
    dtype: str
    accumulation: int
    options: dict[str, bool | int]
    # New values for the settings that count steps.
    counts: dict[str, int]
    # None keeps the user's own.
    eval_batch_size: int | None = None
