"""Trials in Optuna's terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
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
from batchfit_probe.options import OPTIONS

_Space = dict[str, BaseDistribution]
_MOST = 4096


def search_space(
    low: int, high: int, dtypes: Iterable[str], options: Mapping[str, bool | int]
) -> _Space:
    """`options` has one value of each. One that is off has the value False, or 0."""
    switch, count = CategoricalDistribution((False, True)), IntDistribution(0, _MOST)
    return {
        "batch_size": IntDistribution(low, high, log=True),
        "dtype": CategoricalDistribution(tuple(dict.fromkeys(dtypes))),
        **{name: switch if value is True else count for name, value in options.items()},
    }


def parameters(point: Point, space: _Space) -> dict[str, Any]:
    on = {"batch_size": point.batch_size, "dtype": point.dtype, **dict(point.options)}
    off = {name: 0 if isinstance(kind, IntDistribution) else False for name, kind in space.items()}
    return {name: on.get(name, off[name]) for name in space}


def point_of(params: Mapping[str, Any]) -> Point:
    options = ((name, params[name]) for name in sorted(params) if name in OPTIONS and params[name])
    return Point(params["batch_size"], params["dtype"], tuple(options))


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
        params=parameters(Point.of(trial), space),
        distributions=space,
        user_attrs=trial.model_dump(mode="json", exclude={"timings"}),
        intermediate_values={n: rate([t]) for n, t in enumerate(trial.timings, 1)},
        constraints=excess,
    )
