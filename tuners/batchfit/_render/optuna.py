"""A report as an Optuna study."""

from __future__ import annotations

from typing import TYPE_CHECKING

import optuna

from batchfit._search.sampler import search_space
from batchfit._search.terms import frozen

if TYPE_CHECKING:
    from batchfit._reports.report import Report


def to_study(report: Report) -> optuna.Study:
    study = optuna.create_study(direction="maximize", study_name=report.spec.name)
    sizes = [trial.batch_size for trial in report.trials] or [1]
    dtypes = list(dict.fromkeys(trial.dtype for trial in report.trials)) or ["fp32"]
    space = search_space(min(sizes), max(sizes), dtypes)
    for trial in report.trials:
        attributes = trial.model_dump(mode="json", exclude={"timings"})
        study.add_trial(frozen(trial, space, report.memory_budget_bytes, report.spec, attributes))
    return study
