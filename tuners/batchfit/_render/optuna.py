"""A report as an Optuna study."""

from __future__ import annotations

import optuna

from batchfit._records.report import ReportRecord
from batchfit._search.bench import Point
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.racing.study import add_trials
from batchfit._search.study import constraints, frozen, search_space


def to_study(report: ReportRecord) -> optuna.Study:
    if any(trial.training for trial in report.trials):
        race = optuna.create_study(direction="minimize", study_name=report.spec.name)
        add_trials(race, report.trials)
        return race
    study = optuna.create_study(direction="maximize", study_name=report.spec.name)
    points = [Point.of(trial) for trial in report.trials] or [Point(1, "fp32")]
    dtypes = (point.dtype for point in points)
    options = dict(option for point in points for option in point.options)
    space = search_space(min(points).batch_size, max(points).batch_size, dtypes, options)
    for trial in report.trials:
        value = OBJECTIVES[report._question().objective].value(trial)
        excess = constraints(trial, report.memory_budget_bytes, report.spec.limits)
        study.add_trial(frozen(trial, value, space, excess))
    return study
