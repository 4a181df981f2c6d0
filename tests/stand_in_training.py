"""A stand-in for real training: a noisy quadratic in closed form, on a virtual clock."""

import math
import random
from types import SimpleNamespace

import numpy as np

from batchfit import Report, Spec
from batchfit._process.neighbours import Neighbours
from batchfit._search.bench import Abilities
from batchfit._search.question import Question
from batchfit._search.racing.race_setup import DryRun
from batchfit._tuning.racing import Racing
from batchfit_probe.protocol.messages import DataInfo, Failure
from batchfit_probe.protocol.race_messages import OwnOptimizer, Trained
from stand_in_bench import GIB, StandInBench

_CURVATURES = 1 / np.arange(1, 201) ** 1.5


def launch_bound(size, dtype):
    return 0.01 + 0.00004 * size


class StandInTraining(StandInBench):
    """A step at rate r shrinks each direction by 1 - r x curvature, and adds the batch's noise."""

    model, notes, data = None, (), DataInfo()
    device = SimpleNamespace(id="cpu", name="Stand-in", kind="cpu")
    code = SimpleNamespace(digest=None)
    abilities = Abilities(explains=False)

    def __init__(self, seconds=launch_bound, gradient_noise=30.0, seed=0, **keys):
        self.optimizer, self.learns = keys.pop("optimizer", "SGD"), keys.pop("learns", True)
        self.trains_up_to, self.cancel_at = keys.pop("trains_up_to", 2**20), math.inf
        super().__init__(seconds, lambda size, dtype: GIB + size * 2**20, seed=seed, **keys)
        self.gradient_noise, self.seed, self.plans = gradient_noise, seed, []

    def true_loss(self, size, rate, seconds, accumulation=1):
        steps = seconds / (accumulation * self.seconds(size, "")) * self.learns
        if rate >= 2:
            return math.inf
        kept = np.abs(1 - rate * _CURVATURES) ** (2 * steps)
        floor = rate * self.gradient_noise / (size * accumulation) / (2 - rate * _CURVATURES)
        return float(_CURVATURES @ (kept + (1 - kept) * floor))

    def dry_run(self, point, accumulation):
        return DryRun(OwnOptimizer(self.optimizer, None), self.set_up)

    def begin_training(self, plan):
        self.plans.append(plan)
        self._trained, self._chance = 0.0, random.Random(f"{self.seed} {plan}")
        self._luck = self._chance.gauss(0, 0.03)
        self.spend(self.set_up)
        if len(self.plans) > self.cancel_at:
            raise KeyboardInterrupt
        if plan.batch_size > self.trains_up_to:
            raise Failure("oom", "out of memory")
        return Trained(0, 0.0, self.true_loss(1, 0, 0), 0, GIB)

    def train(self, until):
        plan = self.plans[-1]
        step = plan.accumulation * self.seconds(plan.batch_size, "")
        steps = math.ceil(until / step)
        self.spend(steps * step - self._trained + 0.02 * until)
        self._trained = steps * step
        loss = self.true_loss(plan.batch_size, plan.learning_rate, steps * step, plan.accumulation)
        loss *= math.exp(
            self.learns * self._luck + self._chance.gauss(0, 0.005 + 0.02 * self.learns)
        )
        return Trained(steps, self._trained, loss, math.ceil(plan.warmup_seconds / step), GIB)

    def close(self):
        pass

    def epoch_samples(self, size):
        return size

    def amended(self, best):
        return best


class _Clock(float):
    """The stand-in's time, which the analysis also asks whether the job was cancelled."""

    def is_cancelled(self):
        return False

    def __add__(self, other):
        return _Clock(float(self) + other)


class _Alone(Neighbours):
    def activity(self, device):
        return None


def race(bench, earlier=(), **keys):
    """The report of a whole job on the stand-in."""
    given = {"model": "timm:stand_in", "dataset.source": "npz:stand_in", "objective": "learning"}
    given |= {"baseline.batch_size": 32, "baseline.learning_rate": 0.05, "limits.time": 120}
    spec = Spec.load({}, given | keys)
    bench.time_limit, bench.clock = _Clock(spec.limits.time), _Clock(bench.clock)
    question = Question.resolve(spec, ["fp32"], 10**6, memory_budget=bench.budget)
    opened = SimpleNamespace(bench=bench, neighbours=_Alone())
    found = Racing(opened, bench, spec, question, earlier, lambda trial: None).run()
    return Report(
        spec=spec,
        status="failed" if found.error else "succeeded",
        error=found.error and {"code": found.error.code, "message": found.error.message},
        stop_reason=found.stop_reason,
        elapsed_seconds=bench.clock,
        recommendation=found.recommendation,
        trials=found.trials,
        warnings=found.warnings,
    )
