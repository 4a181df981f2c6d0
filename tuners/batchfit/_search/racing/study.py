"""A race in Optuna's terms: a study that minimises the loss, and its pruner."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from batchfit._records.learning import TrainingRun
from batchfit._records.trial import Trial
from batchfit._search.racing import losses
from batchfit._search.racing.race_setup import Candidate
from batchfit._search.racing_policy import RACE

SPACE: dict[str, BaseDistribution] = {
    "batch_size": IntDistribution(1, 2**31, log=True),
    "accumulation_steps": IntDistribution(1, 2**31, log=True),
    "learning_rate": FloatDistribution(1e-30, 1e30, log=True),
}


class BehindPruner(optuna.pruners.BasePruner):
    """Prunes a run that took three times as long as the leader to get where it is."""

    def __init__(self, runs: Callable[[], tuple[TrainingRun, TrainingRun | None]]) -> None:
        """`runs` gives the one in progress, and the leader's unless this one must go on."""
        self._runs = runs

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        run, leader = self._runs()
        seconds = run.points[-1].seconds
        if leader is None or not RACE.grace_share * run.race_seconds <= seconds < run.race_seconds:
            return False
        needed = losses.seconds_to(leader, losses.final_loss(run))
        return needed is not None and RACE.far_behind * needed < seconds


def parameters(setting: Candidate) -> dict[str, float]:
    return dict(zip(SPACE, (*setting.batch, setting.learning_rate), strict=True))


def ending(trial: Trial) -> tuple[TrialState, float | None]:
    score = losses.score(trial.training) if trial.training else math.inf
    if trial.status == "ok" and score < math.inf:
        return TrialState.COMPLETE, score
    is_pruned = trial.status in ("pruned", "interrupted")
    return TrialState.PRUNED if is_pruned else TrialState.FAIL, None


def add_trials(study: optuna.Study, trials: Sequence[Trial]) -> None:
    for trial in trials:
        if trial.training and trial.learning_rate:
            state, value = ending(trial)
            made = optuna.trial.create_trial(
                state=state,
                value=value,
                params=parameters(Candidate.of(trial)),
                distributions=SPACE,
                user_attrs=trial.model_dump(mode="json", exclude={"timings"}),
                intermediate_values=dict(enumerate(p.loss for p in trial.training.points)),
            )
            study.add_trial(made)
