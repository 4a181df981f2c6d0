"""Real training for `objective: learning` in the user's own loop, with its schedule."""

from __future__ import annotations

from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process.benches.loop import LoopBench
from batchfit._process.settings.base import ACCUMULATION, AS_IS, DTYPE, LEARNING_RATE
from batchfit._process.settings.script_refusals import missing
from batchfit._search.bench import Exhausted, Point
from batchfit._search.racing.race_setup import DryRun
from batchfit._search.same_result.losses import loss_factor
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.protocol.race_messages import FirstLoss, RunPlan, Trained
from batchfit_probe.serving.loop_session import LoopSession


class LoopRacing:
    """Every run starts the script anew, and reads the losses that its steps compute."""

    _so_far: Trained

    def __init__(self, bench: LoopBench) -> None:
        self._bench, self.elapsed, self.take_remarks = bench, bench.elapsed, bench.take_remarks
        self._size = 0
        # The first run's batch and starting loss, and what makes this run's comparable with it.
        self._reference: tuple[RunPlan, FirstLoss] | None = None
        self._loss_factor = 1.0
        # The rate that the script was given, and those that its optimizers then had.
        self._rates: tuple[int, float, list[float]] | None = None

    def adapted(self, spec: Spec) -> Spec:
        bench, script = self._bench, self._bench.script
        if not script.trains:
            fix = "use another objective"
            raise refusal("unsupported", f"the script trains nothing, so nothing can race; {fix}")
        if LEARNING_RATE not in script.settings:
            raise missing(LEARNING_RATE, script.program, {})
        dtype = spec.baseline.dtype or (AS_IS if spec.dtypes == "auto" else spec.dtypes[0])
        if not script.is_placeholder(DTYPE):
            bench.dtypes.keys(Spec.load(spec, {"dtypes": [dtype]}), bench.device, searches=False)
            if cause := bench.dtypes.left_out.get(dtype):
                raise refusal("unsupported", f"the script cannot be given {dtype}: {cause}")
        else:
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
        self.begin_training(plan)
        own = bench.runs.call(LoopSession.own_optimizer)
        return DryRun(own, self.elapsed() - start, owns_loop=False)

    def begin_training(self, plan: RunPlan) -> Trained:
        bench, self._size = self._bench, plan.batch_size
        bench.code.require_unchanged()
        point, samples = Point(plan.batch_size, plan.dtype), plan.batch_size * plan.accumulation
        # As many as the first run's, so that they are the same ones.
        start = self._reference[0] if self._reference else plan
        samples = max(samples, SAME_RESULT.start_updates * start.batch_size * start.accumulation)
        first = bench.training.begin(
            point,
            plan.accumulation,
            plan.learning_rate,
            plan.seed,
            samples,
            bench.counting(self._size),
        )
        bench.session.set_cap(bench.memory_budget)
        self._require_rate_taken(plan)
        self._loss_factor = self._factor_for(plan, first)
        self._so_far = Trained(0, 0.0, first.loss * self._loss_factor, None, None)
        return self._so_far

    def train(self, until: float) -> Trained:
        before = self._so_far
        more = self._train_on(until - before.seconds)
        self._so_far = replace(
            more,
            steps=before.steps + more.steps,
            seconds=before.seconds + more.seconds,
            loss=more.loss * self._loss_factor,
            peak_memory_bytes=self._bench.total_memory(more.peak_memory_bytes),
        )
        return self._so_far

    def _train_on(self, seconds: float) -> Trained:
        if (found := self._bench.runs.call(LoopSession.train_on, seconds)) is None:
            raise Exhausted
        return found

    def _factor_for(self, plan: RunPlan, first: FirstLoss) -> float:
        known, theirs = self._reference = self._reference or (plan, first)
        if plan.batch_size == known.batch_size:
            return 1.0
        ratio = plan.batch_size / known.batch_size
        factor = loss_factor((first.loss, first.error), (theirs.loss, theirs.error), [ratio])
        if factor is None:
            cause = f"its loss starts at {first.loss:.3g}, and at {theirs.loss:.3g} with your batch"
            raise Failure("unsupported", f"{cause}, so the two cannot be compared")
        return factor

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
