"""Every constant that steers the tests of training. See docs/benchmarks.md for their origin."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SameResultPolicy:
    """The defaults are the product's; only tests use others."""

    # What is worth a test.
    least_gain: float = 1.12
    """A whole run must get this many times shorter."""
    least_gain_of_new_batch: float = 1.25
    """The same for another effective batch, over the user's own run. A test cannot rule out a
    small loss in the result, so a small gain is not worth that risk."""
    enough_gain: float = 0.9
    """The smallest size with this share of the best speed-up is the largest that is tested."""
    most_starts: int = 5
    """The most tests of the first gradient alone."""
    slow_start: float = 1.0
    """Where a script takes more seconds than this to start..."""
    few_tests: int = 3
    """...only so many larger settings are tested."""

    # How long a test is.
    run_share: float = 1 / 3
    """Its share of the whole run..."""
    longest_run_share: float = 0.85
    """...or this, if the loss had not fallen by then..."""
    assumed_epochs: int = 3
    """...where the run is taken to be this long if only the data's size is known..."""
    time_share: float = 0.08
    """...but at your own setting, it takes at most this share of the job's time."""
    least_updates: int = 40
    """With fewer, a test says nothing of a size."""
    start_updates: int = 8
    """So many of your own updates, at least, show the starting loss."""
    stretches: int = 12
    """In how many parts its loss is recorded."""

    # Judging the start.
    same_gradient: tuple[float, float] = (0.01, 0.1)
    """The relative error of a gradient that is the same: in full precision, and in any other."""
    same_loss: float = 0.03
    """Starting losses are the same within this share..."""
    start_sigmas: float = 3
    """...or this many standard errors."""

    # Judging the training.
    judged_share: float = 1 / 3
    """The loss is the mean over this last part of a test."""
    judging_share: float = 1 / 2
    """A loss that depends on the batch's size is judged on this share of further samples."""
    least_fall: float = 0.03
    """Your own loss must lose this share of its start..."""
    least_jitters: float = 4
    """...and this many times the difference between seeds."""
    loss_margin: float = 0.035
    """A loss is as good if it is higher by at most this share..."""
    fall_margin: float = 0.035
    """...and by at most this share of what your own has fallen."""
    most_margins: float = 2
    """Seeds that differ widely raise that margin by at most this factor."""
    most_linear_growth: int = 8
    """Adam's rate is scaled in proportion only this far: beyond, it leads early and ends worse."""
    repeats: int = 2
    """The seeds that each side needs."""

    # Judging the rest of the run.
    same_rate: float = 0.12
    """Two schedules are the same if their rates differ by at most this share of the highest..."""
    schedule_shift: float = 0.02
    """...at points of the run that are at most this far apart."""
    least_later_updates: int = 120
    """A later optimizer must keep as many updates as a run needs to be tested."""
    least_evaluated: float = 0.95
    """An evaluation must keep this share of its samples."""


SAME_RESULT = SameResultPolicy()
