"""Real training for `objective: learning`, where the loop is batchfit's own."""

from __future__ import annotations

import math
from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process import devices
from batchfit._process.benches.steps import StepBench
from batchfit._process.timeouts import timeout
from batchfit._search.bench import Point
from batchfit._search.racing.race_setup import DryRun
from batchfit_probe.protocol.messages import Note, refusal
from batchfit_probe.protocol.race_messages import RunPlan, Trained
from batchfit_probe.serving.step_session import StepSession

_HANG_FACTOR = 10


class StepRacing:
    """Runs share a probe for as long as each of them starts from the same loss."""

    def __init__(self, bench: StepBench) -> None:
        self._bench, self.elapsed, self.take_remarks = bench, bench.elapsed, bench.take_remarks
        self._start_loss: float | None = None
        self._needs_new_probes = False
        # The race trains with the loader, and advice on throughput would contradict its answer.
        bench.abilities = replace(bench.abilities, explains=False, times_loader=False)

    def adapted(self, spec: Spec) -> Spec:
        found = devices.choose_dtypes(spec, self._bench.device)
        dtype = spec.baseline.dtype or ("fp32" if "fp32" in found else found[0])
        return Spec.load(spec, {"dtypes": [dtype]})

    def dry_run(self, point: Point, accumulation: int) -> DryRun:
        if self._bench.model is None:  # the survey was an earlier job's
            self._bench.warm_up(point, 1, "search")
        if self._bench.model and self._bench.model.has_stand_in_loss:
            cause = "the step has no real loss, only outputs against zero, so nothing is learnt"
            raise refusal("bad_loss", f"{cause}; give the data its targets, or set `loss`")
        # The survey may have trained a model that the factory keeps.
        self._bench.close()
        size, limits = point.batch_size, self._bench.job["limits"]
        few = size if max(limits["min_batch_size"], limits["multiple_of"]) > 1 else min(2, size)
        plan = RunPlan(size, point.dtype, accumulation, 0.0, 1.0, 0, few, few)
        self._begin_run(plan)
        # The first run pays for imports that no other does.
        start = self.elapsed()
        self._begin_run(plan)
        self._bench.startup_seconds = None
        return DryRun(self._bench.session.call(StepSession.own_optimizer), self.elapsed() - start)

    def begin_training(self, plan: RunPlan) -> Trained:
        if self._needs_new_probes:
            self._bench.close()
        found = self._begin_run(plan)
        self._start_loss = found.loss if self._start_loss is None else self._start_loss
        if math.isclose(found.loss, self._start_loss, rel_tol=2e-3) or math.isnan(found.loss):
            return found
        if not self._needs_new_probes:
            # The factory may return a model that it keeps, which the last run has trained.
            self._needs_new_probes = True
            return self.begin_training(plan)
        cause = "The runs did not all start from the same loss, so their order is less sure."
        fix = "Draw the weights and the data from the global generators, or seed your own."
        self._bench.notes.append(Note("learning_start_varies", f"{cause} {fix}"))
        return found

    def train(self, until: float) -> Trained:
        assert self._bench.trial_point is not None
        allowed = _HANG_FACTOR * until + self._bench.timeouts.first_step(self._bench.trial_point)
        with self._bench.session.watching(timeout(allowed)):
            found = self._bench.session.call(StepSession.train, until)
        return replace(found, peak_memory_bytes=self._bench.total_memory(found.peak_memory_bytes))

    def _begin_run(self, plan: RunPlan) -> Trained:
        self._bench.begin(Point(plan.batch_size, plan.dtype))
        self._bench.session.set_cap(self._bench.memory_budget)
        return self._bench.session.call(StepSession.begin_training, plan)
