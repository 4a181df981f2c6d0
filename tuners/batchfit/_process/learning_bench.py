"""The bench for `objective: learning`, where the loop is the probe's own."""

from __future__ import annotations

import math
from dataclasses import replace

from batchfit._descriptor.spec import Spec
from batchfit._process import devices
from batchfit._process.bench import ProbeBench
from batchfit._process.timeouts import timeout
from batchfit._search.bench import Point
from batchfit._search.racing.course import Rehearsal
from batchfit_probe.protocol.learning import RunPlan, Trained
from batchfit_probe.protocol.messages import DataInfo, Note, refusal
from batchfit_probe.serving.session import Session

_HANG_FACTOR = 10


class LearningBench(ProbeBench):
    """Runs share a probe for as long as each of them starts from the same loss."""

    _start_loss: float | None = None
    _needs_new_probes = False

    def load(self) -> DataInfo:
        data = super().load()
        # The race trains with the loader, and advice on throughput would contradict its answer.
        self.abilities = replace(self.abilities, explains=False, times_loader=False)
        return data

    def adapted(self, spec: Spec) -> Spec:
        found = devices.choose_dtypes(spec, self.device)
        dtype = spec.baseline.dtype or ("fp32" if "fp32" in found else found[0])
        return Spec.load(spec, {"dtypes": [dtype]})

    def rehearse(self, point: Point, accumulation: int) -> Rehearsal:
        if self.model is None:  # the survey was an earlier job's
            self.warm_up(point, 1, "search")
        if "against zero" in str(self.model and (self.model.step or {}).get("loss")):
            cause = "the step has no real loss, only outputs against zero, so nothing is learnt"
            raise refusal("bad_loss", f"{cause}; give the data its targets, or set `loss`")
        # The survey may have trained a model that the factory keeps.
        self.close()
        size, limits = point.batch_size, self._job["limits"]
        few = size if max(limits["min_batch_size"], limits["multiple_of"]) > 1 else min(2, size)
        plan = RunPlan(size, point.dtype, accumulation, 0.0, 1.0, 0, few, few)
        self._begin_run(plan)
        # The first run pays for imports that no other does.
        start = self.elapsed()
        self._begin_run(plan)
        self._startup_seconds = None
        return Rehearsal(self.session.call(Session.own_optimizer), self.elapsed() - start)

    def begin_training(self, plan: RunPlan) -> Trained:
        if self._needs_new_probes:
            self.close()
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
        self.notes.append(Note("learning_start_varies", f"{cause} {fix}"))
        return found

    def train(self, until: float) -> Trained:
        assert self._point is not None
        allowed = _HANG_FACTOR * until + self.timeouts.first_step(self._point)
        with self.session.watching(timeout(allowed)):
            found = self.session.call(Session.train, until)
        return replace(found, peak_memory_bytes=self._total(found.peak_memory_bytes))

    def _begin_run(self, plan: RunPlan) -> Trained:
        self._begin(Point(plan.batch_size, plan.dtype))
        self.session.set_cap(self.memory_budget)
        return self.session.call(Session.begin_training, plan)
