"""Trials in Optuna's terms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from batchfit._descriptor.spec import Spec
from batchfit._records.trial import Trial
from batchfit._search.history import PASSED
from batchfit._search.statistics import joules_per_sample, rate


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
