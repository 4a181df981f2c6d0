"""Our Optuna pruner."""

from __future__ import annotations

import math
from collections.abc import Callable

import optuna
from optuna.trial import FrozenTrial

from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast


class HopelessPruner(optuna.pruners.BasePruner):
    """Prunes a trial that cannot come within the tolerance of the leader."""

    def __init__(self, forecast: Callable[[], Forecast]) -> None:
        """`forecast` has the running trial as its last."""
        self._forecast = forecast

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        forecast = self._forecast()
        running = forecast.history.trials[-1]
        if running.purpose != "search" or not forecast.ranking:
            return False
        point = Point.of(running)
        doubt = math.hypot(forecast.doubt(point), forecast.doubt(forecast.leader))
        return forecast.log_rate(point) + forecast.policy.pruning_sigmas * doubt < forecast.tie_rate
