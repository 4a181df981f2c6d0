"""The losses that a script's own steps compute, for a race or a test of training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchfit_probe.protocol.race_messages import OwnOptimizer


class Losses:
    """A batch's loss is computed before the model has learnt from it, so within the first epoch
    it is a held-out loss."""

    def __init__(self, seed: int, later_seed: int) -> None:
        self.optimizer: OwnOptimizer | None = None
        self.seed, self.later_seed = seed, later_seed
        # At first no update is applied, so that every batch size meets the same weights.
        self.is_frozen = True
        self.gradient: Any = 0.0
        self.backward_places: set[int] = set()
        self.stepped: set[int] = set()
        self._is_reseeded = False
        self._total: Any = 0.0
        self._has_loss = False

    def reseed(self, seed_all: Callable[[int], object]) -> None:
        """Once the weights exist, so that runs differ only in their batches and their dropout."""
        if not self._is_reseeded:
            self._is_reseeded = True
            seed_all(self.later_seed)

    def note_optimizer(self, name: str, rates: list[float]) -> None:
        self.optimizer = self.optimizer or OwnOptimizer(name, max(rates) or None)
        self.optimizer.rates.extend(rates)

    def add(self, loss: Any) -> None:
        """A tensor stays on its device, so that no step waits for it."""
        self._total, self._has_loss = self._total + loss, True

    def take(self, updates: int) -> float | None:
        """The mean over the updates since it was last taken. Scripts that accumulate divide each
        batch's loss, so those of one update are added up."""
        total, has_loss = self._total, self._has_loss
        self._total, self._has_loss = 0.0, False
        return float(total) / updates if has_loss else None
