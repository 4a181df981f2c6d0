"""Real training of a PyTorch model, through the steps that were timed."""

from __future__ import annotations

import contextlib
import random
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from batchfit_probe.backends.learner import ModelLearner
from batchfit_probe.backends.pytorch.first_gradient import first_gradient
from batchfit_probe.backends.pytorch.paused.steps import PausedTraining
from batchfit_probe.backends.pytorch.training import Training
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunLength, RunPlan


class TorchLearner(ModelLearner[Training]):
    """Parameter groups keep the ratios of their rates."""

    _scaling: _ScaledRates | None = None

    def _optimizer(self) -> OwnOptimizer:
        steps = self.steps
        if not steps.repeatable:
            fix = "use automatic optimization, or another objective"
            raise refusal("unsupported", f"manual optimization has no one loss to compare; {fix}")
        name = type(steps.optimizers()[0]).__name__
        if not (rate := max((rate for _, rate in self._groups()), default=0)):
            fix = "give it one above 0, or use another objective"
            raise refusal("bad_optimizer", f"{name} has no learning rate to set; {fix}")
        return OwnOptimizer(name, rate if steps.has_own_optimizer else None)

    def _with_schedule(self, length: RunLength) -> OwnOptimizer:
        """Only a trainer's loop has one."""
        if not isinstance(steps := self.steps, PausedTraining):
            return self._optimizer()
        steps.begin_real_run(length)
        self._scaling = _ScaledRates(steps.optimizers())
        return replace(self._optimizer(), has_fixed_schedule=steps.has_fixed_schedule())

    def begin(self, plan: RunPlan) -> OwnOptimizer:
        own = super().begin(plan)
        groups = self._groups()
        self._highest = max(rate for _, rate in groups)
        self._shares = [(group, rate / self._highest) for group, rate in groups]
        return own

    def step(self, learning_rate: float) -> None:
        self._use_rate(learning_rate)
        self._train_on(self._next_batches())

    def held_out_gradient(self) -> list[float]:
        self._use_rate(0.0)
        updates = [partial(self._train_on, batches) for batches in self._held_out_updates()]
        return first_gradient(self.steps, updates)

    def _train_on(self, batches: Iterable[Any]) -> None:
        self.steps.train_on(map(self.workload.to_device, batches))

    def _use_rate(self, learning_rate: float) -> None:
        if self._scaling:
            self._scaling.factor = learning_rate / self._highest
            return
        for group, share in self._shares:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(share * learning_rate)
            else:
                group["lr"] = share * learning_rate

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
        steps.size_fields.set(self.plan.held_out_batch_size)
        try:
            with torch.no_grad(), steps.uncompiled(), _same_draws(), _fixed_statistics(steps.model):
                return statistics.fmean(float(steps.loss_of(batch)) for batch in batches)
        finally:
            steps.size_fields.set(self.plan.batch_size)

    def _groups(self) -> list[tuple[dict[str, Any], float]]:
        """Each with its full rate, which a schedule keeps under a name of its own."""
        groups = (group for one in self.steps.optimizers() for group in one.param_groups)
        rated = (group for group in groups if group.get("lr") is not None)
        return [(g, float(g.get("max_lr") or g.get("initial_lr") or g["lr"])) for g in rated]


class _ScaledRates:
    """Multiplies the rates within each step, so that a schedule goes on as it would."""

    def __init__(self, optimizers: Iterable[torch.optim.Optimizer]) -> None:
        self.factor = 1.0
        # A subclass's step may call its parent's, which has the hooks too.
        self._saved: list[list[tuple[dict[str, Any], Any]]] = []
        for optimizer in optimizers:
            optimizer.register_step_pre_hook(self._scale)
            optimizer.register_step_post_hook(self._restore)

    def _scale(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        groups = () if self._saved else optimizer.param_groups
        self._saved.append([(g, g["lr"]) for g in groups if g.get("lr") is not None])
        for group, rate in self._saved[-1]:
            group["lr"] = self.factor * rate

    def _restore(self, *_: object) -> None:
        for group, rate in self._saved.pop():
            group["lr"] = rate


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
