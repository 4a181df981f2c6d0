"""The bench for `objective: learning` on a user's own script, which keeps its loop and schedule."""

from __future__ import annotations

import math
from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process.script_arguments import ACCUMULATION, DTYPE, LEARNING_RATE
from batchfit._process.script_bench import ScriptBench
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Exhausted, Point
from batchfit._search.racing.course import Rehearsal
from batchfit_probe.protocol.learning import RunPlan, Trained
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.serving.script_session import ScriptSession


class ScriptLearningBench(ScriptBench):
    """Every run starts the script anew, and reads the losses that its steps compute."""

    _so_far: Trained
    # The first run's batch size and loss, and what makes this run's losses comparable with it.
    _reference: tuple[int, float] | None = None
    _loss_factor = 1.0
    # The rate that the script was given, and those that its optimizers then had.
    _rates: tuple[int, float, list[float]] | None = None

    def adapted(self, spec: Spec) -> Spec:
        setup = self._setup
        if not setup.trains:
            fix = "use another objective"
            raise refusal("unsupported", f"the script trains nothing, so nothing can race; {fix}")
        dtype = "as-is"
        if setup.varies(DTYPE):
            named = spec.dtypes[0] if spec.dtypes != "auto" else self._own_dtype
            dtype = spec.baseline.dtype or named or "fp32"
        keys: dict[str, object] = {"dtypes": [dtype], "baseline.dtype": dtype}
        keys["baseline.learning_rate"] = setup.learning_rate
        if not setup.varies(ACCUMULATION):
            keys["baseline.accumulation_steps"] = None
        elif not spec.baseline.accumulation_steps:
            keys["baseline.accumulation_steps"] = self._own_accumulation
        return Spec.load(spec, keys)

    def amended(self, best: Recommendation) -> Recommendation:
        self._setup.learning_rate = best.learning_rate or self._setup.own_learning_rate()
        return super().amended(best)

    def rehearse(self, point: Point, accumulation: int) -> Rehearsal:
        if self.model is None:  # the survey was an earlier job's
            self.warm_up(point, 1, "search")
        start, rate = self.elapsed(), self._setup.own_learning_rate()
        plan = RunPlan(point.batch_size, point.dtype, accumulation, rate, 0.0, 0, 0, 0)
        try:
            self.begin_training(plan)
        except Exhausted:
            cause = "the script ends without an update; give it more epochs, steps or data"
            raise refusal("no_steps", cause) from None
        own = self._runs.call(ScriptSession.own_optimizer)
        return Rehearsal(own, self.elapsed() - start, owns_loop=False)

    def begin_training(self, plan: RunPlan) -> Trained:
        self.code.require_unchanged()
        self._point, self._waiting = Point(plan.batch_size, plan.dtype), None
        self._setup.learning_rate = plan.learning_rate
        launch = self._setup.as_it_trains(self._point, plan.accumulation)
        self._runs.start(replace(launch, seeds=[self._job["seed"], plan.seed]))
        self.session.set_cap(self.memory_budget)
        first = self._train_on(0)
        self._require_rate_taken(plan)
        self._loss_factor = self._factor_for(plan.batch_size, first.loss)
        # The first update also traces and starts the loader; `train` charges it like the next.
        self._so_far = replace(first, seconds=0.0, loss=first.loss * self._loss_factor)
        return self._so_far

    def train(self, until: float) -> Trained:
        before = self._so_far
        more = self._train_on(until - before.seconds)
        seconds = before.seconds or before.steps * more.seconds / more.steps
        self._so_far = replace(
            more,
            steps=before.steps + more.steps,
            seconds=seconds + more.seconds,
            loss=more.loss * self._loss_factor,
            peak_memory_bytes=self._total(more.peak_memory_bytes),
        )
        return self._so_far

    def _train_on(self, seconds: float) -> Trained:
        assert self._point is not None
        size, position = self._point.batch_size, self._position
        if (found := self._runs.call(ScriptSession.train_on, seconds, size, position)) is None:
            raise Exhausted
        return found

    def _factor_for(self, size: int, loss: float) -> float:
        """A loss that is summed over the batch grows with it, from the very first one."""
        known_size, known_loss = self._reference = self._reference or (size, loss)
        if size == known_size or not loss * known_loss > 0:
            return 1.0
        growth = math.log(loss / known_loss, size / known_size)
        return known_size / size if growth > 0.75 else 1.0

    def _require_rate_taken(self, plan: RunPlan) -> None:
        seen = self._runs.call(ScriptSession.own_optimizer).rates
        size, given, then = self._rates = self._rates or (plan.batch_size, plan.learning_rate, seen)
        # A warm-up from zero hides the rate.
        is_unmoved = seen and all(seen) and seen == then
        if is_unmoved and size == plan.batch_size and given != plan.learning_rate:
            name = self._setup.flag_name(LEARNING_RATE)
            raise refusal(
                "flag_ignored",
                f"{name} changes nothing: the optimizer's rate is {seen[0]:g} with {given:g} and "
                f"with {plan.learning_rate:g}. Check that it is the flag for the learning rate",
            )
