"""Real training: by time for a race, and by samples for a test of what a setting learns."""

from __future__ import annotations

import time

from batchfit_probe.interfaces import Device, Learner
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan, Trained

# So that the first step of the warm-up is not wasted.
_LEAST_SHARE = 0.05


class RunningTraining:
    """One run, which goes on from where it was last stopped."""

    def __init__(self, learner: Learner, device: Device, plan: RunPlan, shapes_vary: bool) -> None:
        self._learner, self._device, self._plan = learner, device, plan
        self._steps = self._warmup_steps = 0
        self._seconds = 0.0
        self.optimizer = learner.begin(plan)
        # Tracing, kernel search and the loader's start are paid at a rate that moves no weight.
        for _ in range(1 + shapes_vary):
            learner.step(0.0)
        device._forget_kernel_search()

    def train(self, until: float) -> Trained:
        """To this many seconds of training in all."""
        plan, device = self._plan, self._device
        device.synchronize()
        began, before = time.perf_counter() - self._seconds, self._steps
        while (spent := time.perf_counter() - began) < until:
            share = min(1.0, max(_LEAST_SHARE, spent / plan.warmup_seconds))
            self._learner.step(share * plan.learning_rate)
            self._steps += 1
            self._warmup_steps += share < 1
        if self._steps > before:
            device.synchronize()
            self._seconds = time.perf_counter() - began
        loss = self._learner.held_out_loss()
        return Trained(self._steps, self._seconds, loss, self._warmup_steps, device.peak_bytes())


class TrainingBySamples:
    """One run with the user's own schedule, and no warm-up beside that."""

    def __init__(self, learner: Learner, plan: RunPlan) -> None:
        """A plan without a learning rate has the optimizer's own."""
        self.learner = learner
        self.optimizer: OwnOptimizer = learner.begin(plan)
        self._rate = plan.learning_rate or self.optimizer.learning_rate or 0.0
        self._samples, self._update_samples = 0, plan.batch_size * plan.accumulation

    def train(self, until: int) -> tuple[int, float]:
        """To the update nearest to this many samples in all. Returns those, and the loss."""
        while self._samples + self._update_samples / 2 <= until:
            self.learner.step(self._rate)
            self._samples += self._update_samples
        return self._samples, self.learner.held_out_loss()
