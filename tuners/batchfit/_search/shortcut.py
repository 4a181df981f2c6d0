"""What the search allows for where a step is an estimate of a call of `generate`, made from a few
tokens. For trials of real steps, each of these changes nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable

from batchfit._records.trial import Trial
from batchfit._search.policy import SearchPolicy


def step_costs(timed: Iterable[Trial], policy: SearchPolicy) -> tuple[float, float]:
    """In whole steps: what timing one takes, at the largest size so far, and what the real calls
    take that confirm it."""
    largest = max(timed, key=lambda trial: trial.batch_size, default=None)
    if not largest or not (spent := largest.timings[-1].spent_seconds):
        return 1.0, 0.0
    timing = largest.timings[-1]
    # Real prompts get a call to the limit, and one as it comes for the answer and the baseline.
    calls = sum(timing.seconds_at_limit) / timing.seconds + 2 if timing.seconds_at_limit else 1
    return spent / timing.seconds, calls * policy.full_call_margin


def answering_seconds(trials: Iterable[Trial]) -> float:
    """What went into real calls on a sample of the prompts."""
    return sum(trial.answers.spent_seconds for trial in trials if trial.answers)


def call_seconds(trial: Trial, step: float, median_ms: float) -> float:
    """What each of the calls took that gave a trial its latency."""
    return median_ms / 1000 if trial.timings[0].spent_seconds is None else step


def ruled_out_from(failed: Trial, policy: SearchPolicy) -> int:
    """Estimates cannot find the edge of what only a real call runs into."""
    was_real_call = failed.purpose == "confirm" and _has_estimates(failed)
    is_unseen = was_real_call and failed.status == "oom"
    return math.ceil(failed.batch_size / policy.full_call_margin**is_unseen)


def runs_that_prove(runs: Iterable[Trial]) -> list[Trial]:
    """None of a point's long runs if one was estimated, since then it made no real call."""
    runs = list(runs)
    return [] if any(map(_has_estimates, runs)) else runs


def _has_estimates(trial: Trial) -> bool:
    return any(timing.spent_seconds for timing in trial.timings)
