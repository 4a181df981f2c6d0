"""Trials in Optuna's terms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from batchfit._descriptor.sections import Limits
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import PASSED, needed_memory
from batchfit._search.latencies import latency_limits
from batchfit._search.statistics import rate


def search_space(low: int, high: int, variants: Iterable[str]) -> dict[str, BaseDistribution]:
    return {
        "batch_size": IntDistribution(low, high, log=True),
        "dtype": CategoricalDistribution(tuple(variants)),
    }


def parameters(point: Point) -> dict[str, Any]:
    return {"batch_size": point.batch_size, "dtype": str(point.variant)}


def constraints(trial: Trial, budget: int | None, limits: Limits) -> dict[str, float]:
    """Each limit with the share by which the trial exceeds it; zero or less is feasible."""
    peak = needed_memory(trial)
    excess = {
        "runs": float(trial.status not in PASSED),
        "memory": peak / (budget * (1 - limits.headroom)) - 1 if peak and budget else 0.0,
    }
    for limit in latency_limits(limits):
        excess[limit.key.removesuffix("_ms")] = (limit.read(trial) or limit.ms) / limit.ms - 1
    return excess


def frozen(
    trial: Trial, value: float | None, space: dict[str, BaseDistribution], excess: dict[str, float]
) -> FrozenTrial:
    """A finished trial, for `Study.add_trial`."""
    state = TrialState.PRUNED if trial.status == "pruned" else TrialState.COMPLETE
    return optuna.trial.create_trial(
        state=TrialState.FAIL if value is None else state,
        value=value,
        params=parameters(Point.of(trial)),
        distributions=space,
        user_attrs=trial.model_dump(mode="json", exclude={"timings"}),
        intermediate_values={n: rate([t]) for n, t in enumerate(trial.timings, 1)},
        constraints=excess,
    )
