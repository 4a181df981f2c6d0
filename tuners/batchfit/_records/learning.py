"""What `objective: learning` measures and concludes. Times leave out the checks of the loss."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record

Role = Literal["answer", "baseline", "tuned_baseline"]


class LossPoint(Record):
    """One check of the loss."""

    seconds: float
    """Of training so far, with your loader."""
    steps: int
    """Updates so far."""
    loss: float
    """On the held-out samples; for a script, its own mean since the last check."""


class TrainingRun(Record):
    """Real training from the starting weights."""

    race_seconds: float
    """How long it was to train. Only runs of one length are compared."""
    repeat: int = 0
    """0 for a setting's first run. Each repeat has other batches and other dropout."""
    accumulation_steps: int = 1
    """Batches for each update."""
    held_out_samples: int | None = None
    """How many samples judged it; null for a script."""
    warmup_steps: int | None = None
    """The updates over which the rate rose in a line; null for a script, which has its own."""
    start_loss: float | None = None
    """Before any update."""
    points: tuple[LossPoint, ...] = ()
    """The checks, in order."""
    diverged: bool = False
    """Whether the loss rose far above its start, or was no number."""


class LossCurve(Record):
    """One raced setting. Where it was repeated, the figures are of the repeats."""

    batch_size: int
    """Samples a step."""
    accumulation_steps: int = 1
    """Batches for each update."""
    learning_rate: float
    """After the warm-up."""
    roles: list[Role] = []
    """What it stands for, if anything. `tuned_baseline` is the baseline's size at its best rate."""
    outcome: Literal["finished", "behind", "diverged", "failed"]
    """One that was far `behind` was stopped early."""
    runs: int
    """How many runs the figures are from."""
    final_loss: float | None = None
    """At its end, smoothed."""
    seconds_to_target: float | None = None
    """Null unless every run reached `target_loss`."""
    points: list[LossPoint] = []
    """The mean of the runs."""


class Learning(Record):
    """What the race showed. It says nothing of later training, a schedule or final accuracy."""

    race_seconds: float
    """How long each setting trained."""
    held_out_samples: int | None = None
    """How many samples judged it; null for a script, whose own losses did."""
    start_loss: float | None = None
    """Before any update."""
    target_loss: float | None = None
    """The loss at which times are compared; null if the loss did not fall enough to tell."""
    seconds_to_target: float | None = None
    """The answer's."""
    baseline_seconds_to_target: float | None = None
    """The baseline's, at its own rate; null if it did not always get there."""
    speedup: float | None = None
    """The second over the first."""
    speedup_interval: tuple[float, float] | None = None
    """Its 95% interval, over seeds."""
    batch_size_speedup: float | None = None
    """Over the baseline's size at its best rate: the part that the rate alone does not give."""
    batch_size_speedup_interval: tuple[float, float] | None = None
    """Its 95% interval."""
    baseline_learning_rate: float
    """The rate that the baseline ran at."""
    warmup_steps: int | None = None
    """The updates over which the answer's rate rose in a line."""
    curves: list[LossCurve] = []
    """Every raced setting, in the order of their first runs."""
