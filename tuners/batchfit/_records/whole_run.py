"""What taking a program to its end showed."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record

Bound = Literal["epochs", "updates", "steps_per_epoch", "environment_steps", "unknown"]
Ending = Literal["end", "timeout", "failed"]
CountUnit = Literal["updates", "batches"]


class WholeRun(Record):
    """From a run that skipped most of its steps. The figures are those of the real run."""

    total_samples: int | None = None
    """How many it trains on; null if it has no end that can be seen."""
    total_updates: int | None = None
    """How many optimizer steps that takes."""
    other_seconds: float
    """All but the steps: start-up, validation, saving and the exit."""
    step_factor: float = 1.0
    """The time of a mean step over that of the first ones, which the other trials time."""
    bound: Bound | None = None
    """What ends it, as far as this one run shows."""
    may_stop_early: bool = False
    """Whether the program has early stopping, so that these figures are the most that it does."""
    counts: dict[str, CountUnit] = {}
    """The settings that count steps, and so change with the effective batch."""
    step_limits: dict[str, int] = {}
    """The lines that act after a number of steps which no setting holds, with that number. It may
    be a constant, or be derived from the batch size."""
    covers: list[str] = []
    """The parts of the run that were seen."""
    ending: Ending = "end"
    """Whether it came to its end, ran out of time, or failed."""
    unreached: list[str] = []
    """The signs of a part that was not seen."""
    later_bytes: int = 0
    """How far the trial's peak lies above that of its first steps."""
    gathered_bytes: int = 0
    """The estimated part of the trial's peak: what evaluation gathers at its real length."""
    peaks_in_validation: bool = False
    """Whether validation needed the most memory."""
    batches_run: int = 0
    """How many training batches really ran."""
    learning_rates: list[float] = []
    """Those that its optimizers began with."""
    rate_curves: list[list[tuple[float, float]]] = []
    """For each optimizer or schedule: pairs of a share of the way and a share of its top rate."""
    optimizer_updates: list[int] = []
    """How many updates each optimizer makes, in the order in which they begin."""
    averages_weights: bool = False
    """Whether the program keeps a moving average of its weights."""
    evaluated_samples: int | None = None
    """The fewest samples that an evaluation reads, of those that take only whole batches."""
    rank_peaks: list[int] = []
    """For several processes: each one's peak memory."""
