"""What a live trainer adds to the bench: its counts of steps, and its whole run."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from batchfit._process.benches import to_end
from batchfit._process.benches.base import DeviceBench
from batchfit._process.settings import step_counts
from batchfit._records.recommendation import Recommendation
from batchfit._records.whole_run import Bound, CountUnit, WholeRun
from batchfit._search.bench import Point, Recipe, RunToEnd
from batchfit_probe.fast_forward.messages import FastForwardPlan, RunSummary
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure
from batchfit_probe.protocol.trainer_messages import TrainerSettings, WholeRunPlan
from batchfit_probe.serving.step_session import StepSession

_NO_ROOM = ("oom", "over_budget", POSSIBLY_OOM, KILLED)
# A run whose training needs this much more than its first steps has a later phase.
_LATER_PEAK = 1.1
_UNTESTED = "`objective: throughput` with `limits.effective_batch_size: null`"


class TrainerPart:
    """Each whole run has a new probe."""

    def __init__(
        self, bench: DeviceBench, begin: Callable[[Point], None], settings: TrainerSettings
    ) -> None:
        """`begin` has a probe ready for a point."""
        self.settings = settings
        self._bench, self._begin = bench, begin
        # For each point: the evaluation size that its whole run had, and its peak in training.
        self._evaluated: dict[Point, tuple[int, int]] = {}

    def amended_recipe(self, recipe: Recipe) -> Recipe:
        """Under `objective: throughput` a trainer keeps its effective batch."""
        return recipe._replace(why_untestable=self.settings.why_untestable, untested=_UNTESTED)

    def counts(self, size: int, accumulation: int) -> dict[str, int]:
        """The counts of steps that change at this batch, by their places."""
        assert self._bench.data is not None
        settings, own = self.settings, self._bench.data.batch_size or size
        steps = (
            (settings.batches, own, size),
            (settings.updates, own * (settings.accumulation or 1), size * accumulation),
        )
        found = {
            place: step_counts.scaled(value, before, after)
            for values, before, after in steps
            for place, value in values.items()
        }
        for place, unit in settings.multiples.items():
            found[place] = found[unit] * settings.updates[place] // settings.updates[unit]
        return {place: value for place, value in found.items() if value != self.own_count(place)}

    def own_count(self, place: str) -> int:
        return (self.settings.updates | self.settings.batches)[place]

    def run_to_end(self, point: Point, accumulation: int, seconds: float) -> RunToEnd:
        """If the user's evaluation batch does not fit beside the training, with one that does."""
        try:
            found = self._run(point, accumulation, None, seconds)
        except Failure as failure:
            if failure.status not in _NO_ROOM or not (size := self._smaller(point, accumulation)):
                raise
            return self._run(point, accumulation, size, seconds)
        is_over = found.whole_run.peaks_in_validation and not self._fits(found.peak_memory_bytes)
        size = self._smaller(point, accumulation) if is_over else None
        return self._run(point, accumulation, size, seconds) if size else found

    def with_eval_batch_size(self, best: Recommendation) -> Recommendation:
        """It was measured beside the first steps, and a later phase may leave it less room."""
        size, peak = self._evaluated.get(Point.of(best), (0, 0))
        if best.eval_batch_size and peak > _LATER_PEAK * (best.peak_memory_bytes or peak):
            return best._replace(eval_batch_size=min(size, best.eval_batch_size))
        return best

    def _run(
        self, point: Point, accumulation: int, eval_size: int | None, seconds: float
    ) -> RunToEnd:
        bench, (size, dtype, options) = self._bench, point
        counts = self.counts(size, accumulation)
        plan = WholeRunPlan(size, dtype, accumulation, dict(options), counts, eval_size)

        def run(skipping: FastForwardPlan, seconds: float) -> RunSummary:
            bench.close()
            self._begin(point)
            return bench.session.call(StepSession.run_to_end, plan, skipping, seconds)

        try:
            summary = to_end.summary_of(bench, point, seconds, run)
            found, peak = to_end.recorded(bench, summary, 0.0)
            data = bench.session.call(StepSession.validation_data)
        finally:
            bench.close()
        if ran := eval_size or (data and data.batch_size):
            self._evaluated[point] = ran, 0 if found.peaks_in_validation else peak or 0
        return RunToEnd(self._with_counts(found, summary), peak)

    def _smaller(self, point: Point, accumulation: int) -> int | None:
        """An evaluation size that fits where the user's own does not."""
        bench = self._bench
        self._begin(point)
        data = bench.session.call(StepSession.validation_data)
        own = size = min(data.batch_size or 0, data.size or data.batch_size or 0) if data else 0
        while size:
            bench.warm_up(point, accumulation, "search")
            try:
                peak = bench.session.call(StepSession.validate, size, 0.0).peak_memory_bytes
                if self._fits(bench.total_memory(peak)):
                    return size if size < own else None
            except Failure as failure:
                if failure.status not in _NO_ROOM:
                    raise
            bench.close()
            size = min(size // 2, point.batch_size)
        return None

    def _fits(self, peak: int | None) -> bool:
        bench = self._bench
        return (peak or 0) <= bench.memory_budget * (1 - bench.job["limits"]["headroom"])

    def _with_counts(self, found: WholeRun, summary: RunSummary) -> WholeRun:
        settings = self.settings
        if settings.bound == "unknown":
            return found._replace(bound="unknown", total_samples=None, total_updates=None)
        units: dict[str, CountUnit] = dict.fromkeys(settings.updates, "updates")
        units |= dict.fromkeys(settings.batches, "batches")
        bound = found.total_samples and settings.bound
        return found._replace(
            bound=cast(Bound, bound) if bound else found.bound,
            counts=units,
            may_stop_early=self.settings.may_stop_early,
            step_limits=step_counts.find((), summary.counts).limits,
        )
