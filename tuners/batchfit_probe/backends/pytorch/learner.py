"""Real training of a PyTorch model, through the steps that were timed."""

from __future__ import annotations

import contextlib
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from batchfit_probe.backends.learner import ModelLearner
from batchfit_probe.backends.pytorch.steps import Training
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan


class TorchLearner(ModelLearner[Training]):
    """Parameter groups keep the ratios of their rates, and a schedule is overruled."""

    def _optimizer(self) -> OwnOptimizer:
        steps = self.steps
        if not steps.repeatable:
            fix = "use automatic optimization, or another objective"
            raise refusal("unsupported", f"manual optimization has no one loss to race; {fix}")
        name = type(steps.optimizers()[0]).__name__
        if not (rate := max((rate for _, rate in self._groups()), default=0)):
            fix = "give it one above 0, or use another objective"
            raise refusal("bad_optimizer", f"{name} has no learning rate to race; {fix}")
        return OwnOptimizer(name, rate if steps.has_own_optimizer else None)

    def begin(self, plan: RunPlan) -> OwnOptimizer:
        own = super().begin(plan)
        groups = self._groups()
        highest = max(rate for _, rate in groups)
        self._shares = [(group, rate / highest) for group, rate in groups]
        return own

    def step(self, learning_rate: float) -> None:
        for group, share in self._shares:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(share * learning_rate)
            else:
                group["lr"] = share * learning_rate
        self.steps.train_on(map(self.workload.to_device, self._next_batches()))

    def held_out_loss(self) -> float:
        try:
            with _judging(self.steps.model):
                return self.steps.call(self._mean_loss)
        except Exception as error:
            if classify(error).status != "error":
                raise
        # Some models, such as detectors, give a loss only while they train.
        return self.steps.call(self._mean_loss)

    def _mean_loss(self) -> float:
        steps, batches = self.steps, map(self.workload.to_device, self.held_out)
        with torch.no_grad(), steps.uncompiled(), _same_draws(), _fixed_statistics(steps.model):
            return statistics.fmean(float(steps.loss_of(batch)) for batch in batches)

    def _groups(self) -> list[tuple[dict[str, Any], float]]:
        """Each with its full rate, which a schedule keeps under a name of its own."""
        groups = (group for one in self.steps.optimizers() for group in one.param_groups)
        rated = (group for group in groups if group.get("lr") is not None)
        return [(g, float(g.get("max_lr") or g.get("initial_lr") or g["lr"])) for g in rated]


@contextlib.contextmanager
def _judging(model: torch.nn.Module) -> Iterator[None]:
    """Without dropout. BatchNorm keeps using each batch's statistics: its running ones lag early in
    training, and most for the sizes that take few steps."""
    parts = [part for part in model.modules() if part.training and not isinstance(part, _BatchNorm)]
    for part in parts:
        part.training = False
    try:
        yield
    finally:
        for part in parts:
            part.training = True


@contextlib.contextmanager
def _fixed_statistics(model: torch.nn.Module) -> Iterator[None]:
    norms = [(part, part.momentum) for part in model.modules() if isinstance(part, _BatchNorm)]
    for part, _ in norms:
        part.momentum = 0.0
    try:
        yield
    finally:
        for part, momentum in norms:
            part.momentum = momentum


@contextlib.contextmanager
def _same_draws() -> Iterator[None]:
    """For a loss that draws its own noise or masks. Training then goes on with other draws."""
    seeds: list[Callable[[int], object]] = [random.seed, torch.manual_seed]
    seeds += [numpy.random.seed] if (numpy := sys.modules.get("numpy")) else []
    later = random.getrandbits(31)
    for seed in seeds:
        seed(0)
    try:
        yield
    finally:
        for seed in seeds:
            seed(later)
