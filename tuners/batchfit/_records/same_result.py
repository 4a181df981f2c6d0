"""What `objective: training_time` tests, and why its answer is expected to train the same model."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record


class LossAfter(Record):
    """One stretch of a test."""

    samples: int
    """Trained on by its end."""
    loss: float
    """For a script, the mean of its own losses in the stretch; else on held-out samples."""


class TrainingTest(Record):
    """Real training from the starting weights. Its first samples update nothing."""

    start_samples: int
    """How many those are. Only tests of one length are compared."""
    planned_samples: int = 0
    """How many it was then to train on."""
    judging_samples: int = 0
    """Where the loss depends on the batch's size: how many more then ran, updating nothing, in
    batches of your own size."""
    repeat: int = 0
    """0 for a setting's first test. Each repeat has other batches and other dropout."""
    accumulation_steps: int = 1
    """Batches for each update."""
    optimizer: str | None = None
    """Its class."""
    own_learning_rate: float | None = None
    """The rate that you train with; null if it cannot be set."""
    start_loss: float | None = None
    """On the first samples, without dropout."""
    start_loss_error: float = 0.0
    """Its standard error, had other samples been drawn."""
    gradient: tuple[float, ...] = ()
    """A projection of their gradient on a few fixed directions."""
    points: tuple[LossAfter, ...] = ()
    """In order. They end early if the loss became no number."""
    judged_loss: float | None = None
    """On the `judging_samples`; null if the batches could not be split."""


class SameResult(Record):
    """Why the answer is expected to train as good a model as your own setting."""

    basis: Literal["same_updates", "measured"]
    """`same_updates`: each update has the same samples and the same gradient. `measured`: both
    were trained from the same weights."""
    samples: int | None = None
    """If measured: how many each run trained on."""
    loss: float | None = None
    """The answer's loss by then, as the mean of its runs."""
    baseline_loss: float | None = None
    """That of your own setting."""
    runs: int | None = None
    """How many runs each had."""
