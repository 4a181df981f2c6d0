"""Find the batch size and dtype a model should use on this machine, by measuring."""

from importlib import import_module
from typing import TYPE_CHECKING

from batchfit._errors import BatchfitError, SpecError
from batchfit._version import __version__

if TYPE_CHECKING:
    from batchfit._report import Device, Recommendation, Report, Trial
    from batchfit._resources import Comparison, StoredRecommendation
    from batchfit._spec import Spec
    from batchfit._tune import tune

__all__ = [
    "BatchfitError",
    "Comparison",
    "Device",
    "Recommendation",
    "Report",
    "Spec",
    "SpecError",
    "StoredRecommendation",
    "Trial",
    "__version__",
    "tune",
]

# Loaded on first use, so that `batchfit --help` and the API process do not pay for Optuna.
_MODULES = {
    "Comparison": "_resources",
    "Device": "_report",
    "Recommendation": "_report",
    "Report": "_report",
    "Spec": "_spec",
    "StoredRecommendation": "_resources",
    "Trial": "_report",
    "tune": "_tune",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'batchfit' has no attribute {name!r}")
    return getattr(import_module(f"batchfit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
