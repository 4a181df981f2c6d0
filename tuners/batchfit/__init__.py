"""Find the batch size and dtype a model should use on this machine, by measuring."""

import random as _random
from importlib import import_module
from typing import TYPE_CHECKING

from batchfit._errors import BatchfitError, SpecError
from batchfit._version import __version__

if TYPE_CHECKING:
    from batchfit._checking.check import check
    from batchfit._descriptor.spec import Spec
    from batchfit._records.environment import Device
    from batchfit._records.recommendation import Recommendation
    from batchfit._records.trial import Trial
    from batchfit._reports.applying import Applied
    from batchfit._reports.regression import Diff, diff
    from batchfit._reports.report import Report
    from batchfit._reports.resources import Comparison, Reason, StoredRecommendation
    from batchfit._tuning.tune import tune

__all__ = [
    "Applied",
    "BatchfitError",
    "Comparison",
    "Device",
    "Diff",
    "Reason",
    "Recommendation",
    "Report",
    "Spec",
    "SpecError",
    "StoredRecommendation",
    "Trial",
    "__version__",
    "check",
    "diff",
    "tune",
]

# Loaded on first use, so that `batchfit --help` and the API process do not pay for Optuna.
_MODULES = {
    "Applied": "_reports.applying",
    "Comparison": "_reports.resources",
    "Device": "_records.environment",
    "Diff": "_reports.regression",
    "Reason": "_reports.resources",
    "Recommendation": "_records.recommendation",
    "Report": "_reports.report",
    "Spec": "_descriptor.spec",
    "StoredRecommendation": "_reports.resources",
    "Trial": "_records.trial",
    "check": "_checking.check",
    "diff": "_reports.regression",
    "tune": "_tuning.tune",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'batchfit' has no attribute {name!r}")
    # Importing rich draws a random number, which would shift the caller's seeded sequence.
    state = _random.getstate()
    try:
        return getattr(import_module(f"batchfit.{_MODULES[name]}"), name)
    finally:
        _random.setstate(state)


def __dir__() -> list[str]:
    return __all__
