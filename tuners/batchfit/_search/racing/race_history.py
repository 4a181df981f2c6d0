"""What a race's trials establish so far."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from batchfit._records.learning import TrainingRun
from batchfit._records.trial import Trial
from batchfit._search.history import PASSED
from batchfit._search.racing import losses
from batchfit._search.racing.race_setup import Batch, Candidate
from batchfit._search.racing_policy import RACE


class RaceHistory:
    """Of the runs of one length: by default, the latest."""

    def __init__(self, trials: Sequence[Trial], seconds: float | None = None) -> None:
        raced = [(t, t.training) for t in trials if t.training and t.learning_rate]
        self.seconds = seconds or (raced[-1][1].race_seconds if raced else 0.0)
        self.trials: list[Trial] = []
        self.first: dict[Candidate, Trial] = {}
        self._runs: dict[Candidate, list[TrainingRun]] = {}
        for trial, run in raced:
            if run.race_seconds == self.seconds and trial.status != "interrupted":
                self.trials.append(trial)
                self.first.setdefault(setting := Candidate.of(trial), trial)
                # A run that failed has reached nothing.
                kept = run if trial.status in PASSED else run._replace(points=())
                self._runs.setdefault(setting, []).append(kept)

    def runs(self, setting: Candidate) -> list[TrainingRun]:
        return self._runs.get(setting, [])

    def repeats(self, setting: Candidate) -> list[TrainingRun]:
        """The first run chose the setting, so only these show without bias how good it is."""
        return self.runs(setting)[1:]

    def evidence(self, setting: Candidate) -> list[TrainingRun]:
        return self.repeats(setting) or self.runs(setting)

    def first_score(self, setting: Candidate) -> float:
        return losses.score(self.runs(setting)[0])

    def mean_score(self, setting: Candidate) -> float:
        return fmean(map(losses.score, self.runs(setting)))

    def ranked(self, settings: Iterable[Candidate]) -> list[Candidate]:
        """By their first runs. Of those that diverged, the lowest rate comes first."""
        return sorted(settings, key=lambda own: (self.first_score(own), own.learning_rate))

    def at(self, batch: Batch) -> list[Candidate]:
        return self.ranked(setting for setting in self.first if setting.batch == batch)

    @property
    def leader(self) -> Candidate:
        return self.ranked(self.first)[0]

    @property
    def start_loss(self) -> float | None:
        runs = (run for own in self._runs.values() for run in own)
        starts = [run.start_loss for run in runs if run.start_loss is not None]
        return median(starts) if starts else None

    def fell(self, run: TrainingRun) -> bool:
        if (start := self.start_loss) is None or (score := losses.score(run)) == math.inf:
            return False
        return start - score > max(
            RACE.least_fall * abs(start), RACE.least_jitters * losses.jitter(run)
        )

    @property
    def has_fallen(self) -> bool:
        return any(self.fell(runs[0]) for runs in self._runs.values())
