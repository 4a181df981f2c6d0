"""The limits on how long a call may take, and where a trial keeps each figure."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from batchfit._descriptor.sections import Limits
from batchfit._records.trial import Trial

_Read = Callable[[Trial], float | None]
_FIGURES: dict[str, tuple[str, _Read]] = {
    "latency_ms": ("p95 latency", lambda trial: trial.latency_ms.p95 if trial.latency_ms else None),
    "first_token_ms": ("time to the first token", lambda trial: trial.first_token_ms),
    "per_token_ms": ("time per token", lambda trial: trial.per_token_ms),
}


class LatencyLimit(NamedTuple):
    """One that is set. `key` is its name in `limits`, and `words` its name in a message."""

    key: str
    ms: float
    words: str
    read: _Read

    def is_passed_by(self, trial: Trial) -> bool:
        return (self.read(trial) or 0) > self.ms

    def complaint(self, trial: Trial) -> str:
        return f"{self.words} {self.read(trial):.3g} ms is over the limit of {self.ms:g} ms"


def latency_limits(limits: Limits) -> list[LatencyLimit]:
    given = {key: getattr(limits, key) for key in _FIGURES}
    return [LatencyLimit(key, ms, *_FIGURES[key]) for key, ms in given.items() if ms]
