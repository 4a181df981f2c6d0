"""Our Optuna pruner."""

from __future__ import annotations

import math
from collections.abc import Callable

import optuna
from optuna.trial import FrozenTrial

from batchfit._search.forecast import Outlook
from batchfit._search.history import point_of
from batchfit._search.sampler import RECORD

_SIGMAS = 3


class HopelessPruner(optuna.pruners.BasePruner):
    """Prunes a trial that cannot come within the tolerance of the leader."""

    def __init__(self, outlook: Callable[[optuna.Study], Outlook]) -> None:
        self._outlook = outlook

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        outlook, record = self._outlook(study), trial.user_attrs[RECORD]
        spec = outlook.question.spec
        if spec.objective != "throughput" or record.purpose != "search" or not outlook.ranking:
            return False
        mean, deviation = outlook.belief(point_of(record))
        best, best_deviation = outlook.belief(outlook.ranking[0])
        doubt = _SIGMAS * math.hypot(deviation, best_deviation)
        return mean + doubt < best + math.log1p(-spec.tolerance)
