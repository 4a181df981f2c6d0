"""Each raced setting's runs, as one curve for the report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean

import numpy as np

from batchfit._records.learning import LossCurve, LossPoint, Role, TrainingRun
from batchfit._search.racing import losses
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import Candidate


def curves_of(
    race_history: RaceHistory, roles: Mapping[Role, Candidate], target: float | None
) -> list[LossCurve]:
    curves = []
    for setting, trial in race_history.first.items():
        runs, outcome = race_history.evidence(setting), "finished"
        if any(run.diverged for run in race_history.runs(setting)):
            outcome = "diverged"
        elif race_history.mean_score(setting) == math.inf:
            outcome = "failed"
        elif trial.status == "pruned":
            outcome = "behind"
        final = fmean(map(losses.final_loss, runs))
        curve = LossCurve(
            batch_size=setting.batch.size,
            accumulation_steps=setting.batch.accumulation,
            learning_rate=setting.learning_rate,
            roles=[role for role, own in roles.items() if own == setting],
            outcome=outcome,
            runs=len(runs),
            final_loss=final if final < math.inf else None,
            seconds_to_target=None if target is None else _mean_seconds(runs, target),
            points=_mean_points([run for run in runs if run.points]),
        )
        curves.append(curve)
    return curves


def _mean_seconds(runs: Sequence[TrainingRun], target: float) -> float | None:
    found = [losses.seconds_to(run, target) or 0 for run in runs]
    return geometric_mean(found) if all(found) else None


def _mean_points(runs: Sequence[TrainingRun]) -> list[LossPoint]:
    """At the checks of the shortest run."""

    def mean(key: str, seconds: float) -> float:
        lines = ([(p.seconds, getattr(p, key)) for p in run.points] for run in runs)
        return fmean(float(np.interp(seconds, *np.transpose(line))) for line in lines)

    checks = min((run.points for run in runs), key=lambda own: own[-1].seconds, default=())
    return [
        LossPoint(seconds=at, steps=round(mean("steps", at)), loss=mean("loss", at))
        for at in (point.seconds for point in checks)
    ]
