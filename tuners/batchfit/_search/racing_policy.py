"""Every constant that steers a race."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class RacePolicy:
    """The defaults are the product's; only tests use others."""

    # The survey of the sizes.
    survey_share: float = 0.2
    """Its share of the time."""
    plateau_gain: float = 0.1
    """A fourfold batch that gains less than this, in log throughput, is on the plateau."""

    # How long a run is.
    runs: int = 26
    """The time is divided among this many whole runs..."""
    fewest_runs: int = 12
    """...or this many, where steps are very slow."""
    shortest_seconds: float = 0.2
    """No run is shorter."""
    script_steps: int = 200
    """The least steps of a run that is judged on a script's own losses."""
    least_steps: int = 10
    """With fewer updates a run shows nothing but its warm-up."""
    warmup_share: float = 0.1
    """The share of a run in which the learning rate rises."""
    checks: tuple[float, ...] = (1 / 16, 1 / 8, 2 / 8, 3 / 8, 4 / 8, 5 / 8, 6 / 8, 7 / 8, 1)
    """Where the loss is checked, in shares of the run."""
    spare_share: float = 0.04
    """What follows the race, such as a trainer's evaluation, gets this share of the time."""

    # Held-out samples.
    check_shares: tuple[float, float] = (0.2, 0.5)
    """The share of a run's time that checking them usually takes, and the most..."""
    enough_held_out: int = 128
    """...which it takes only to reach this many."""
    least_samples: int = 20
    """The fewest samples that can be raced on."""
    most_held_out: int = 4096
    """The most that are held out."""
    forward_share: float = 1 / 3
    """A forward pass, as a share of a step."""

    # What is tried.
    usual_rate: float = 1e-3
    """The learning rate, where neither the descriptor nor the user's code names one..."""
    usual_sgd_rate: float = 1e-2
    """...and the same for SGD."""
    most_baseline_rates: int = 9
    """The most learning rates at the baseline's batch size..."""
    most_rates: int = 4
    """...and at any other."""
    steep_gain: float = 1.8
    """Twice the batch is passed over while four times gives this much more throughput."""
    usual_finalists: float = 3.5
    """Time is kept back for this many settings' repeats."""
    least_repeats: int = 2
    """The seeds that a setting needs to be judged..."""
    repeats: int = 3
    """...that a finalist gets..."""
    most_repeats: int = 6
    """...and the most, while its lead is unclear."""
    worthwhile_lead: float = 1.1
    """A smaller lead is not worth more seeds."""

    # Judging.
    window: int = 3
    """A run's score is its lowest mean of this many checks in a row."""
    least_fall: float = 0.03
    """A loss has fallen once it has lost this share of its start..."""
    least_jitters: float = 4
    """...and this many times its jitter."""
    diverged_factor: float = 3
    """A loss this many times its start has diverged, once twice the warm-up is over."""
    grace_share: float = 0.35
    """Large batches start slowly, so none is stopped before this share of its run."""
    far_behind: float = 3
    """After that, a run is stopped if the leader got as far this many times sooner."""
    close_share: float = 0.5
    """A rival is close if the leader needed this share of the race to get as far."""
    lasting_doublings: float = 3
    """A higher rate than yours must keep its lead for so many doublings of the race's time."""
    tie_lead: float = 1.25
    """A smaller lead that is not proven is a tie."""


RACE = RacePolicy()
