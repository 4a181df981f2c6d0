"""A trainer's evaluation batch size, measured while the answer's training state is resident."""

from __future__ import annotations

import contextlib
import math

from batchfit._process.benches.steps import StepBench
from batchfit._process.benches.validating import ValidationPart
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point, Stop
from batchfit._search.question import Question
from batchfit._search.reach import Gauge
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure, Note, Validated

_TIMED_SECONDS = 0.3
# A size is left for a larger one only for this gain, since the timings are brief.
_WORTHWHILE = 1.08
_TOO_LARGE = ("oom", "over_budget", "size_limit", POSSIBLY_OOM, KILLED)
# A size's batches: the most demanding one, and two that are timed.
_BATCHES = 3


def eval_batch_size(bench: StepBench, question: Question, best: Recommendation) -> int | None:
    """None without evaluation data, and where a warning says why."""
    search = _Search(bench, question, best)
    try:
        search.run()
    except Stop:
        search.cause = "time ran out; raise `limits.time`"
    except Failure as failure:
        search.cause = f"evaluation failed ({failure.message[:300]}); check that it runs by itself"
    if search.cause and not search.size:
        bench.notes.append(Note("eval_unmeasured", f"There is no eval_batch_size: {search.cause}."))
    return search.size


class _Search:
    """From the user's size: down until one fits, or else up for as long as that pays."""

    def __init__(self, bench: StepBench, question: Question, best: Recommendation) -> None:
        self.size: int | None = None
        self.cause = ""
        self._bench, self._question, self._best = bench, question, best
        self._found: dict[int, Validated] = {}
        self._validating = ValidationPart(bench)
        self._samples = 0
        # For the results that the trainer collects; None once they are known not to fit.
        self._reserved: int | None = 0

    def run(self) -> None:
        bench = self._bench
        if (data := self._validating.data()) is None:
            return
        self._samples = math.ceil((data.size or 0) / self._question.world_size)
        most = min(self._samples or math.inf, self._question.limits.max_batch_size)
        size = first = int(min(data.batch_size or self._best.batch_size, most))
        while size and not self._fits(size):
            size = min(size // 2, self._best.batch_size) if size == first else size // 2
        self.size, self.cause = size or None, "not one sample fits; raise `limits.memory`"
        if size == first:
            with contextlib.suppress(Failure):
                self._grow(size, int(most))
        elif size and data.batch_size:
            finding = f"Your evaluation batch of {first} does not fit beside the training state."
            bench.notes.append(Note("eval_too_large", f"{finding} Use {size}."))

    def _grow(self, size: int, most: int) -> None:
        question, found = self._question, self._found
        is_for_speed = question.objective != "largest"
        while size < most:
            peaks = {n: one.peak_memory_bytes or 0 for n, one in found.items()}
            reach = Gauge(peaks, self._target(), question.memory_budget).reach(
                size, question.policy
            )
            larger = min(2 * size, most)
            has_time = 2 * _BATCHES * found[size].seconds < self._bench.clock.remaining() / 2
            if (larger > reach and len(found) > 1) or not has_time or not self._fits(larger):
                return
            assert self.size is not None
            gain = (larger / found[larger].seconds) / (self.size / found[self.size].seconds)
            if gain >= _WORTHWHILE or not is_for_speed:
                self.size = larger
            elif larger > 2 * self.size or gain < 1:
                return
            size = larger

    def _fits(self, size: int) -> bool:
        bench, point = self._bench, Point.of(self._best)
        if bench.point != point:
            bench.warm_up(point, self._best.accumulation_steps, "search")
        try:
            self._found[size] = found = self._validating.measure(size, _TIMED_SECONDS)
        except Failure as failure:
            if failure.status not in _TOO_LARGE:
                raise
            return False
        self._reserve(found.kept_bytes_per_sample * self._samples)
        if (found.peak_memory_bytes or 0) <= self._target():
            return True
        bench.close()  # an allocator that has seen this size would hold on to it
        return False

    def _reserve(self, size: int) -> None:
        if self._reserved is None:
            return
        if size + (self._best.peak_memory_bytes or 0) <= self._question.memory_target:
            self._reserved = size
            return
        self._reserved = None
        self._bench.notes.append(
            Note(
                "eval_results",
                f"For compute_metrics the trainer collects about {format_bytes(size)} of "
                "predictions, which may not fit beside the training state at any batch size. "
                "Shrink them with preprocess_logits_for_metrics, or set batch_eval_metrics.",
            )
        )

    def _target(self) -> float:
        return self._question.memory_target - (self._reserved or 0)
