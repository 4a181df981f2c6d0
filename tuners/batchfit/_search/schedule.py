"""How long one trial runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import optuna

from batchfit._records.trial import Timing, Trial
from batchfit._search import statistics
from batchfit._search.bench import Bench, Question
from batchfit._search.forecast import Outlook
from batchfit._search.history import point_of
from batchfit._search.sampler import RECORD
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import Failure

_MAX_BLOCKS = 8
# A second block is taken for its reading of the noise whenever it is this cheap.
_CHEAP_SHARE_OF_JOB = 0.03
# A first block this much slower than expected, in log throughput, may have been interrupted.
_SURPRISE = 0.1
_USUAL_FIRST_STEP = 2.0
# An energy counter moves about ten times a second.
_ENERGY_SECONDS = 1.0

# The confirmation takes a share of the job's time, but stops once it is long in steps and seconds.
_CONFIRM_SHARE, _CONFIRM_ENOUGH_STEPS, _CONFIRM_ENOUGH_SECONDS = 0.2, 30, 2.0
_CONFIRM_MAX_SECONDS = 10.0
_CONFIRM_BLOCKS, _CONFIRM_MIN_BLOCKS = 12, 4
_BASELINE_SHARE = 0.4

CONFIRM_CALLS = 100
_SEARCH_CALLS = 20


class Visit:
    """Runs one trial. `record` holds whatever was measured, also when a Failure ends it."""

    def __init__(
        self, bench: Bench, trial: optuna.Trial, record: Trial, outlook: Callable[[], Outlook]
    ) -> None:
        self.record = record
        self._bench = bench
        self._trial = trial
        self._outlook = outlook
        self._before = outlook()
        self._question: Question = self._before.question
        self._point = point_of(record)
        self._accumulation = self._question.accumulation(record.batch_size)
        self._held: list[tuple[int, int]] = []

    def run(self) -> None:
        purpose = self.record.purpose
        if purpose == "confirm":
            self._bench.check(self._point, self._reference_size())
        warm_up = self._bench.warm_up(self._point, self._accumulation, purpose)
        self._update(**{k: v for k, v in vars(warm_up).items() if k != "peak_memory_bytes"})
        self._note_memory(warm_up.peak_memory_bytes)
        if purpose in ("confirm", "baseline"):
            self._run_long()
        else:
            self._run_short()
        if purpose != "finalist":
            self._measure_latency()
        self._require_memory_within(self._question.memory_target)

    def _run_short(self) -> None:
        """Add blocks while another could change the answer."""
        if self._question.spec.objective == "energy":
            self._run_block(self._steps_for(_ENERGY_SECONDS))
            return
        while True:
            self._run_block(self._steps_for(self._before.block_seconds))
            count = len(self.record.timings)
            if (self.record.peak_memory_bytes or 0) > self._question.memory_target:
                return
            if count == 1 and self._needs_second_opinion():
                continue
            if self._trial.should_prune():
                self._update(status="pruned")
                return
            if count == _MAX_BLOCKS or not self._is_worth_another_block():
                return

    def _needs_second_opinion(self) -> bool:
        before, (timing,) = self._before, self.record.timings
        if timing.seconds < _CHEAP_SHARE_OF_JOB * self._bench.elapsed():
            return True
        if self._question.spec.objective != "throughput" or self._point.dtype not in before.curves:
            return False
        if math.log(statistics.rate([timing])) > before.belief(self._point)[0] - _SURPRISE:
            return False
        # The first step is a second opinion too, given how first steps have compared so far.
        ratios = [
            trial.first_step_seconds * trial.samples_per_second / trial.batch_size
            for trial in before.history.trials
            if trial.first_step_seconds and trial.samples_per_second
        ]
        ratio = (self.record.first_step_seconds or 0) * timing.steps / timing.seconds
        return ratio < min(*ratios, _USUAL_FIRST_STEP) * math.exp(-_SURPRISE)

    def _is_worth_another_block(self) -> bool:
        outlook = self._outlook()
        if self._question.spec.objective != "throughput" or self._point not in outlook.ranking:
            return False
        # What this visit shares with its next block, the drift, cannot be learnt by staying.
        count = len(self.record.timings)
        drift = outlook.curves[self._point.dtype].drift_variance
        variance = outlook.history.noise**2 + drift * count * (count + 1)
        (gain,) = outlook.gains(self._point.dtype, [self._point.batch_size], variance)
        seconds = self.record.timings[-1].seconds
        return gain > outlook.price(seconds, least_share=0.01) and outlook.affordable(self._point)

    def _run_long(self) -> None:
        step = self._step_seconds()
        enough = min(
            max(_CONFIRM_ENOUGH_SECONDS, _CONFIRM_ENOUGH_STEPS * step), _CONFIRM_MAX_SECONDS
        )
        seconds = min(_CONFIRM_SHARE * self._before.elapsed, enough, 0.4 * self._remaining())
        blocks = _CONFIRM_MIN_BLOCKS
        if self.record.purpose == "baseline":
            seconds, blocks = seconds * _BASELINE_SHARE, blocks // 2
        steps = self._steps_for(seconds / _CONFIRM_BLOCKS)
        if 4 * self._accumulation * step < self._remaining():
            steps = math.ceil(steps / self._accumulation) * self._accumulation
            blocks = max(2, blocks // self._accumulation)
        spent = 0.0
        while len(self.record.timings) < blocks or spent < seconds:
            self._run_block(steps)
            spent += (latest := self.record.timings[-1].seconds)
            self._update(memory_growth_bytes_per_step=statistics.growth_per_step(self._held))
            self._require_memory_within(self._question.memory_target)
            if 2 * latest > self._remaining():
                return

    def _measure_latency(self) -> None:
        spec, purpose = self._question.spec, self.record.purpose
        limit, step = spec.limits.latency_ms, self._step_seconds()
        if limit is None and (spec.mode == "train" or purpose != "confirm"):
            return
        count = CONFIRM_CALLS if purpose in ("confirm", "baseline") else _SEARCH_CALLS
        seconds = 0.6 * self._remaining()
        if limit is None or 1000 * step > 1.5 * limit:
            seconds = min(seconds, 0.05 * self._bench.elapsed())
        calls = self._bench.calls(max(1, min(count, int(seconds / step))))
        found = statistics.latency(calls)
        # A few slow calls among few are no verdict yet.
        if limit is not None and found.p50 <= limit < found.p95 and found.calls == _SEARCH_CALLS:
            more = min(CONFIRM_CALLS - found.calls, int(0.3 * self._remaining() / step))
            found = statistics.latency(calls + self._bench.calls(max(1, more)))
        self._update(latency_ms=found)
        if limit is not None and found.p95 > limit:
            message = f"p95 latency {found.p95:.3g} ms is over the limit of {limit:g} ms"
            raise Failure("over_budget", message)

    def _run_block(self, steps: int) -> None:
        block = self._bench.run(steps)
        timing = Timing(**{name: getattr(block, name) for name in Timing.model_fields})
        timings = (*self.record.timings, timing)
        if self.record.purpose in ("confirm", "baseline"):
            rate = statistics.rate(timings)
        else:
            rate = math.exp(statistics.steady_log_rate(timings, self._before.history.noise)[0])
        if block.held_bytes is not None:
            self._held.append((block.steps, block.held_bytes))
        self._update(timings=timings, samples_per_second=rate)
        self._note_memory(block.peak_memory_bytes)
        self._trial.report(rate, len(timings))
        self._trial.set_user_attr(RECORD, self.record)

    def _note_memory(self, peak: int | None) -> None:
        if peak is not None:
            self._update(peak_memory_bytes=max(peak, self.record.peak_memory_bytes or 0))
        self._require_memory_within(self._question.memory_budget)

    def _require_memory_within(self, allowed: float) -> None:
        if (peak := self.record.peak_memory_bytes or 0) > allowed:
            target = format_bytes(self._question.memory_target)
            raise Failure("over_budget", f"needs {format_bytes(peak)}; {target} may be used")

    def _reference_size(self) -> int:
        """The most samples that fp32 is expected to manage."""
        track, size = self._before.history.tracks.get("fp32"), self._point.batch_size
        if track is None or not track.trials:
            return size
        return int(min(track.reach, size)) if track.working else track.floor

    def _step_seconds(self) -> float:
        if self.record.timings:
            return min(timing.seconds / timing.steps for timing in self.record.timings)
        first = self.record.first_step_seconds or math.inf
        if self._point.dtype not in self._before.curves:
            return first
        expected = self._before.step_seconds(self._point)
        # Past a cliff the first step is the better guide; elsewhere it is mostly set-up.
        is_known = bool(self._before.history.visits(self._point))
        return expected if is_known else min(first, max(expected, first / 20))

    def _steps_for(self, seconds: float) -> int:
        return max(1, round(seconds / self._step_seconds()))

    def _remaining(self) -> float:
        return self._question.spec.limits.time - self._bench.elapsed()

    def _update(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
