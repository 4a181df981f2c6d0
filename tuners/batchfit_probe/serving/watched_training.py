"""Real training in the user's own loop, and its losses."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from batchfit_probe.loops import goals
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.timer import Totals
from batchfit_probe.loops.watcher import Watcher
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import FirstLoss, OwnOptimizer

_ONE_STEP = goals.samples(0)


class WatchedTraining:
    """`run_until` lets the loop go on to a goal."""

    def __init__(
        self, watcher: Watcher, losses: Losses, run_until: Callable[[goals.Goal], Totals]
    ) -> None:
        self._watcher, self._losses, self._run_until = watcher, losses, run_until

    def own_optimizer(self) -> OwnOptimizer:
        losses = self._losses
        own = losses.optimizer or OwnOptimizer("updates by hand", None)
        return replace(own, are_opposed=min(len(losses.stepped), len(losses.backward_places)) > 1)

    def first_loss(self, samples: int) -> FirstLoss:
        each: list[float] = []
        while samples > 0 and (trained := self.until(_ONE_STEP)):
            samples -= trained[0].samples
            each.append(trained[1])
        if not each:
            cause = "the script ends without an update; give it more epochs, steps or data"
            raise refusal("no_steps", cause)
        self._losses.is_frozen = False
        has_spread = len(each) > 1 and all(map(math.isfinite, each))
        error = statistics.stdev(each) / math.sqrt(len(each)) if has_spread else 0.0
        total = self._losses.gradient
        gradient = (total / len(each)).tolist() if hasattr(total, "tolist") else []
        is_finite = all(map(math.isfinite, gradient))
        return FirstLoss(sum(each) / len(each), error, gradient if is_finite else [])

    def loss_at_size(self, size: int, samples: int) -> float | None:
        self._losses.is_frozen = True
        self._watcher.split_batches(size)
        for _ in range(2):  # a whole batch may have been read ahead
            self.until(_ONE_STEP)
        if not (trained := self.until(goals.samples(samples))):
            return None
        totals, loss = trained
        is_split = 0.9 * size < totals.samples / totals.batches <= size
        return loss if is_split and math.isfinite(loss) else None

    def until(self, goal: goals.Goal) -> tuple[Totals, float] | None:
        """The steps and their mean loss. None once the script has ended."""
        if not (totals := self._run_until(goal)).steps:
            return None
        if (loss := self._losses.take(totals.steps)) is None:
            cause = "the script's steps show no loss: they take no gradient of a single number"
            raise refusal("bad_loss", f"{cause}; name its model as python:FILE:FACTORY instead")
        return totals, loss
