"""Tests of training for `objective: training_time`, where the loop is batchfit's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

from batchfit._process.benches.base import DeviceBench
from batchfit._records.base import LARGEST_NUMBER
from batchfit._records.same_result import LossAfter, TrainingTest
from batchfit._search.bench import Point
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunLength, RunPlan
from batchfit_probe.serving.step_session import StepSession

# The held-out samples: their share of a test's length, their bounds, and their most of the data.
_HELD_OUT_SHARE, _HELD_OUT_BOUNDS, _MOST_OF_THE_DATA = 1 / 16, (64, 2048), 1 / 5


class StepTraining:
    """Each test has a new probe, since a factory may return a model that it keeps."""

    def __init__(self, bench: DeviceBench, begin: Callable[[Point], None]) -> None:
        """`begin` has a probe ready for a point."""
        self._bench, self._begin = bench, begin

    def test(
        self, point: Point, rate: float | None, test: TrainingTest, counts: Mapping[str, int]
    ) -> Iterator[TrainingTest]:
        """`counts` are a trainer's counts of steps at this point."""
        bench, stated = self._bench, self._bench.job["baseline"]["learning_rate"]
        if bench.model is None:  # the trials so far were an earlier job's
            bench.warm_up(point, test.accumulation_steps, "search")
        if bench.model and bench.model.has_stand_in_loss:
            raise _untestable("the step has no real loss, only outputs against zero")
        bench.close()
        try:
            self._begin(point)
            plan = self._plan(point, rate or stated or 0.0, test, counts)
            own = bench.session.call(StepSession.begin_test, plan, dict(point.options))
            if test.planned_samples:
                self._require_known_rate(own)
            test = test._replace(
                optimizer=own.name,
                own_learning_rate=stated or own.learning_rate,
                start_loss=self._train_to(0).loss,
            )
            if not test.planned_samples:
                yield test._replace(gradient=bench.session.call(StepSession.first_gradient))
                return
            yield test
            for stretch in range(1, SAME_RESULT.stretches + 1):
                after = self._train_to(test.planned_samples * stretch // SAME_RESULT.stretches)
                yield (test := test._replace(points=(*test.points, after)))
        finally:
            bench.close()

    def _plan(
        self, point: Point, rate: float, test: TrainingTest, counts: Mapping[str, int]
    ) -> RunPlan:
        job, data, size = self._bench.job, self._bench.data, point.batch_size
        assert data is not None
        samples = min(filter(None, (data.size, job["dataset"]["size"])), default=None)
        if test.planned_samples:
            # A loss may depend on its batch's size, so every test is judged at the user's own.
            judged = job["baseline"]["batch_size"] or data.batch_size or size
            least, most = _HELD_OUT_BOUNDS
            wanted = min(max(least, _HELD_OUT_SHARE * test.planned_samples), most)
            wanted = min(wanted, _MOST_OF_THE_DATA * (samples or math.inf))
            held_out = max(1, int(wanted // judged)) * judged
        else:
            judged, held_out = size, test.start_samples
        if samples and held_out + size > samples:
            raise _untestable(f"its {samples} samples are too few to hold {held_out} out")
        epoch = samples and math.ceil(samples / job["world_size"] / size)
        return RunPlan(
            size,
            point.dtype,
            test.accumulation_steps,
            rate,
            warmup_seconds=0.0,
            seed=(job["seed"] + 1 + test.repeat) % 2**32,
            held_out_samples=held_out,
            held_out_batch_size=judged,
            length=RunLength(epoch, dict(counts)),
        )

    def _require_known_rate(self, own: OwnOptimizer) -> None:
        job = self._bench.job
        if not (own.learning_rate or job["baseline"]["learning_rate"]):
            raise _untestable("that needs your optimizer, or `baseline.learning_rate`")
        if own.has_fixed_schedule and not job["limits"]["effective_batch_size"]:
            raise _untestable("its schedule counts steps, and would not follow another batch")

    def _train_to(self, samples: int) -> LossAfter:
        done, loss = self._bench.session.call(StepSession.train_to, samples)
        if not abs(loss) < LARGEST_NUMBER:
            when = "became no number" if samples else "is not a number before any training"
            raise Failure("numerics", f"the loss {when}")
        return LossAfter(samples=done, loss=loss)


def _untestable(cause: str) -> Failure:
    return Failure("unsupported", cause)
