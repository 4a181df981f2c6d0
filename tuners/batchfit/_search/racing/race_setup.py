"""What a race is run on, and over which settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchfit._records.trial import Trial
from batchfit._search.bench import Point, Remarks
from batchfit._search.question import Question
from batchfit._search.scaling import rounded, scaling_power
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan, Trained


class DryRun(NamedTuple):
    """What a run without training showed."""

    optimizer: OwnOptimizer
    start_seconds: float
    # False where the loop is the user's own, with its own accumulation and losses.
    owns_loop: bool = True


class TrainingBench(Protocol):
    """The part of a bench that trains for real."""

    @property
    def elapsed(self) -> Callable[[], float]:
        """Seconds since the job began."""

    @property
    def take_remarks(self) -> Callable[[], Remarks]:
        """What was seen since the last call."""

    def dry_run(self, point: Point, accumulation: int) -> DryRun:
        """Begins the race, in a new process. Refuses a model that cannot be raced."""

    def begin_training(self, plan: RunPlan) -> Trained:
        """Back to the starting weights."""

    def train(self, until: float) -> Trained:
        """Go on to this many seconds in all. Raises `Exhausted` once the user's program ends."""


class Batch(NamedTuple):
    """The samples of one update."""

    size: int
    accumulation: int = 1

    @property
    def samples(self) -> int:
        return self.size * self.accumulation


class Candidate(NamedTuple):
    """What is raced."""

    batch: Batch
    learning_rate: float

    @classmethod
    def of(cls, trial: Trial) -> Candidate:
        assert trial.training is not None and trial.learning_rate is not None
        return cls(Batch(trial.batch_size, trial.training.accumulation_steps), trial.learning_rate)


@dataclass(frozen=True)
class RaceSetup:
    """All that is fixed before the first run."""

    question: Question
    baseline: Candidate
    # Samples a second, for each batch that fits.
    rates: Mapping[Batch, float]
    dry_run: DryRun
    is_rate_assumed: bool

    def scaled(self, known: Candidate, batch: Batch) -> Candidate:
        factor = (batch.samples / known.batch.samples) ** self._power
        return Candidate(batch, rounded(known.learning_rate * factor))

    def noise(self, setting: Candidate) -> float:
        """Equal for settings that the scaling rule turns into each other."""
        return setting.learning_rate / math.pow(setting.batch.samples, self._power)

    @property
    def _power(self) -> float:
        return scaling_power(self.dry_run.optimizer.name)
