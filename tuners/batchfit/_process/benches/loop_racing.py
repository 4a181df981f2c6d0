"""Real training for `objective: learning` in the user's own loop, with its schedule."""

from __future__ import annotations

import math
from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process.benches.loop import LoopBench
from batchfit._process.settings.base import ACCUMULATION, DTYPE, LEARNING_RATE
from batchfit._search.bench import Exhausted, Point
from batchfit._search.racing.race_setup import DryRun
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.race_messages import RunPlan, Trained
from batchfit_probe.serving.loop_session import LoopSession


class LoopRacing:
    """Every run starts the script anew, and reads the losses that its steps compute."""

    _so_far: Trained

    def __init__(self, bench: LoopBench) -> None:
        self._bench, self.elapsed, self.take_remarks = bench, bench.elapsed, bench.take_remarks
        self._size = 0
        # The first run's batch size and loss, and what makes this run's losses comparable with it.
        self._reference: tuple[int, float] | None = None
        self._loss_factor = 1.0
        # The rate that the script was given, and those that its optimizers then had.
        self._rates: tuple[int, float, list[float]] | None = None

    def adapted(self, spec: Spec) -> Spec:
        bench, script = self._bench, self._bench.script
        if not script.trains:
            fix = "use another objective"
            raise refusal("unsupported", f"the script trains nothing, so nothing can race; {fix}")
        dtype = "as-is"
        if DTYPE in script.settings:
            named = spec.dtypes[0] if spec.dtypes != "auto" else bench.own.dtype
            dtype = spec.baseline.dtype or named or "fp32"
        keys: dict[str, object] = {"dtypes": [dtype], "baseline.dtype": dtype}
        keys["baseline.learning_rate"] = script.learning_rate
        if ACCUMULATION not in script.settings:
            keys["baseline.accumulation_steps"] = None
        elif not spec.baseline.accumulation_steps:
            keys["baseline.accumulation_steps"] = bench.own.accumulation
        return Spec.load(spec, keys)

    def dry_run(self, point: Point, accumulation: int) -> DryRun:
        bench = self._bench
        if bench.model is None:  # the survey was an earlier job's
            bench.warm_up(point, 1, "search")
        start, rate = self.elapsed(), bench.script.own_learning_rate()
        plan = RunPlan(point.batch_size, point.dtype, accumulation, rate, 0.0, 0, 0, 0)
        try:
            self.begin_training(plan)
        except Exhausted:
            cause = "the script ends without an update; give it more epochs, steps or data"
            raise refusal("no_steps", cause) from None
        own = bench.runs.call(LoopSession.own_optimizer)
        return DryRun(own, self.elapsed() - start, owns_loop=False)

    def begin_training(self, plan: RunPlan) -> Trained:
        bench, self._size = self._bench, plan.batch_size
        bench.code.require_unchanged()
        point = Point(plan.batch_size, plan.dtype)
        launch = bench.script.as_it_trains(point, plan.accumulation, plan.learning_rate)
        bench.runs.start(replace(launch, seeds=[bench.job["seed"], plan.seed]))
        bench.session.set_cap(bench.memory_budget)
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
            peak_memory_bytes=self._bench.total_memory(more.peak_memory_bytes),
        )
        return self._so_far

    def _train_on(self, seconds: float) -> Trained:
        counting = self._bench.counting(self._size)
        if (found := self._bench.runs.call(LoopSession.train_on, seconds, counting)) is None:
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
        seen = self._bench.runs.call(LoopSession.own_optimizer).rates
        size, given, then = self._rates = self._rates or (plan.batch_size, plan.learning_rate, seen)
        # A warm-up from zero hides the rate.
        is_unmoved = seen and all(seen) and seen == then
        if is_unmoved and size == plan.batch_size and given != plan.learning_rate:
            name = self._bench.script.settings[LEARNING_RATE].where
            raise refusal(
                "flag_ignored",
                f"{name} changes nothing: the optimizer's rate is {seen[0]:g} with {given:g} and "
                f"with {plan.learning_rate:g}. Check that it is the flag for the learning rate",
            )
