"""Trials in Optuna's terms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from batchfit._report import Report, Trial
from batchfit._search.history import PASSED
from batchfit._search.sampler import search_space
from batchfit._search.statistics import joules_per_sample, rate
from batchfit._spec import Spec


def constraints(trial: Trial, budget: int | None, spec: Spec) -> Iterator[tuple[str, float]]:
    """Each limit with the share by which the trial exceeds it; zero or less is feasible."""
    peak, latency = trial.peak_memory_bytes, trial.latency_ms
    yield "runs", float(trial.status not in PASSED)
    yield "memory", peak / (budget * (1 - spec.limits.headroom)) - 1 if peak and budget else 0.0
    if spec.limits.latency_ms:
        yield "latency", latency.p95 / spec.limits.latency_ms - 1 if latency else 0.0


def value_of(trial: Trial, spec: Spec) -> float | None:
    """What the study maximises."""
    if spec.objective == "energy":
        joules = joules_per_sample(trial.timings)
        return 1 / joules if joules else None
    is_largest = spec.objective == "largest" and trial.samples_per_second
    return trial.batch_size if is_largest else trial.samples_per_second


def frozen(
    trial: Trial,
    space: dict[str, BaseDistribution],
    budget: int | None,
    spec: Spec,
    attributes: dict[str, Any],
) -> FrozenTrial:
    value = value_of(trial, spec)
    state = TrialState.PRUNED if trial.status == "pruned" else TrialState.COMPLETE
    return optuna.trial.create_trial(
        state=TrialState.FAIL if value is None else state,
        value=value,
        params={"batch_size": trial.batch_size, "dtype": trial.dtype},
        distributions=space,
        user_attrs=attributes,
        intermediate_values={n: rate([t]) for n, t in enumerate(trial.timings, 1)},
        constraints=dict(constraints(trial, budget, spec)),
    )


def to_study(report: Report) -> optuna.Study:
    study = optuna.create_study(direction="maximize", study_name=report.spec.name)
    sizes = [trial.batch_size for trial in report.trials] or [1]
    dtypes = list(dict.fromkeys(trial.dtype for trial in report.trials)) or ["fp32"]
    space = search_space(min(sizes), max(sizes), dtypes)
    for trial in report.trials:
        attributes = trial.model_dump(mode="json", exclude={"timings"})
        study.add_trial(frozen(trial, space, report.memory_budget_bytes, report.spec, attributes))
    return study
