"""What a fast-forwarded run found."""

from __future__ import annotations

from dataclasses import dataclass, field

from batchfit_probe.protocol.messages import Failure

# The statuses of a failure that ends the run but not its trial: all but a lack of memory.
OBSTACLES = ("error", "unsupported", "timeout")


@dataclass(frozen=True)
class FastForwardPlan:
    """How to go about it."""

    batch_size: int
    # What a batch takes, by the trials so far.
    step_seconds: float
    # For so long, epochs also run that may hold nothing new.
    spare_seconds: float
    # For finding each dataset's largest samples.
    scan_seconds: float
    shortens_evaluations: bool = True
    # Whether a shortened epoch ends on a short batch, where the real one does. The user's own size
    # is known to work.
    tries_short_batches: bool = False


@dataclass(frozen=True)
class StepCount:
    """A number that the program compares its count of steps with."""

    # `length` of a range, `every` so many, or `at` which something changes.
    role: str
    value: int
    # `updates`, or `batches` where several make an update.
    unit: str
    # File and line; empty in a library.
    where: str


@dataclass(frozen=True)
class RunSummary:
    """The figures are those of the real run, except for `batches_run`."""

    # None where the run has no end that can be seen.
    samples: int | None
    updates: int | None
    # All but the steps: start-up, validation, saving.
    other_seconds: float
    # The time of a mean step, over that of the first ones.
    step_factor: float
    # None where the loops do not tell.
    bound: str | None
    counts: list[StepCount]
    covers: list[str]
    # `end`, `timeout` or `failed`.
    ending: str
    # The signs of something that was not reached, each as a clause.
    unreached: list[str]
    # Whether it failed after an evaluation had been cut short, which may be the cause.
    needs_whole_evaluations: bool
    peak_memory_bytes: int | None
    # How far that lies above the peak of the first steps.
    later_bytes: int
    # What evaluations would have gathered on top of the peak, at their real length.
    gathered_bytes: int
    peaks_in_validation: bool
    batches_run: int
    # Those that each optimizer began with.
    rates: list[float]
    rate_curves: list[list[tuple[float, float]]]
    optimizer_updates: list[int]
    averages_weights: bool
    # The fewest samples of an evaluation that takes only whole batches.
    evaluated_samples: int | None
    # The line of the interval that its last checkpoint depends on, if one does.
    last_saved_at: str | None = None
    # Each rank's own peak, where there are several.
    rank_peaks: list[int] = field(default_factory=list)


def out_of_time(seconds: float) -> Failure:
    return Failure("timeout", f"its end was not reached in {seconds:.0f} s")
