"""How long one trial runs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import optuna

from batchfit._records.trial import Purpose, Timing, Trial
from batchfit._search import statistics
from batchfit._search.bench import Bench, Point, Variant
from batchfit._search.forecast import Forecast
from batchfit._search.history import History
from batchfit._search.objectives import OBJECTIVES
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import Failure


class TrialRunner:
    """Runs one trial. `finish` gives whatever was measured, also after a Failure ended it."""

    def __init__(
        self, bench: Bench, asked: optuna.Trial, point: Point, purpose: Purpose, before: Forecast
    ) -> None:
        self._bench = bench
        self._asked = asked
        self._point = point
        self._before = before
        self._question = question = before.question
        self._policy = before.policy
        self._objective = OBJECTIVES[question.objective]
        self._accumulation = question.accumulation(point.batch_size)
        self._is_long = purpose in ("confirm", "baseline")
        self._started = bench.elapsed()
        self._held: list[tuple[int, int]] = []
        self._record = Trial(
            number=len(before.history.trials),
            batch_size=point.batch_size,
            dtype=point.dtype,
            options=dict(point.options),
            device=question.device,
            device_name=question.device_name,
            runtime=question.runtime,
            purpose=purpose,
        )

    def run(self) -> None:
        purpose, abilities = self._record.purpose, self._question.abilities
        if purpose == "confirm" and abilities.checks_numerics:
            self._bench.check(self._point, self._reference_size())
        self._update(**vars(self._bench.warm_up(self._point, self._accumulation, purpose)))
        self._require_memory_within(self._question.memory_budget)
        if self._is_long:
            self._run_long()
        elif self._objective.is_metered:
            self._run_block(self._steps_for(self._policy.energy_seconds))
        else:
            self._run_short()
        if purpose != "finalist" and abilities.times_calls:
            self._measure_latency()
        self._require_memory_within(self._question.memory_target)

    def finish(self, **changes: Any) -> Trial:
        self._update(elapsed_seconds=self._bench.elapsed() - self._started, **changes)
        return self._record

    def forecast(self) -> Forecast:
        """With this trial as it stands."""
        trials = [*self._before.history.trials, self._record]
        return Forecast(History(trials, self._question), self._bench.elapsed())

    def _run_short(self) -> None:
        """One block, and a second if that is cheap or the first may have been interrupted."""
        steps, seconds = self._steps_for, self._before.block_seconds
        self._run_block(steps(seconds))
        self._require_memory_within(self._question.memory_target)
        is_cheap = (
            self._record.timings[0].seconds < self._policy.cheap_block_share * self._bench.elapsed()
        )
        if self._objective.compares_speed and self._is_surprisingly_slow():
            self._run_block(steps(seconds))
        elif is_cheap and self._objective.compares_speed and self._asked.should_prune():
            self._update(status="pruned")
        elif is_cheap:
            self._run_block(steps(seconds))

    def _is_surprisingly_slow(self) -> bool:
        before, policy, (timing,) = self._before, self._policy, self._record.timings
        if self._point.variant not in before.curves:
            return False
        if math.log(statistics.rate([timing])) > before.log_rate(self._point) - policy.surprise:
            return False
        # The first step is a second reading too, given how first steps have compared so far.
        ratios = [
            trial.first_step_seconds * trial.samples_per_second / trial.batch_size
            for trial in before.history.trials
            if trial.first_step_seconds and trial.samples_per_second
        ]
        ratio = (self._record.first_step_seconds or 0) * timing.steps / timing.seconds
        return ratio < min([*ratios, policy.usual_first_step]) * math.exp(-policy.surprise)

    def _run_long(self) -> None:
        policy, step, accumulation = self._policy, self._step_seconds(), self._accumulation
        seconds = min(
            policy.confirm_share * self._before.elapsed,
            float(np.clip(policy.confirm_steps * step, *policy.confirm_seconds)),
            policy.confirm_remaining_share * self._remaining(),
        )
        blocks, usual_blocks = policy.confirm_blocks
        if self._record.purpose == "baseline":
            seconds, blocks = seconds * policy.baseline_share, blocks // 2
        steps = self._steps_for(seconds / usual_blocks)
        if policy.confirm_blocks[0] * accumulation * step < self._remaining():
            steps = math.ceil(steps / accumulation) * accumulation
            blocks = max(2, blocks // accumulation)
        spent = 0.0
        while len(self._record.timings) < blocks or spent < seconds:
            self._run_block(steps)
            spent += (latest := self._record.timings[-1].seconds)
            growth = statistics.growth_per_step(self._held, policy)
            self._update(memory_growth_bytes_per_step=growth)
            self._require_memory_within(self._question.memory_target)
            if 2 * latest > self._remaining():
                return

    def _measure_latency(self) -> None:
        policy, limit, step = self._policy, self._question.limits.latency_ms, self._step_seconds()
        if limit is None and (self._question.trains or self._record.purpose != "confirm"):
            return
        few, many = policy.latency_calls
        seconds = policy.latency_remaining_share * self._remaining()
        if limit is None or 1000 * step > policy.hopeless_latency_factor * limit:
            seconds = min(seconds, policy.brief_latency_share * self._bench.elapsed())
        calls = self._bench.calls(max(1, min(many if self._is_long else few, int(seconds / step))))
        found = statistics.latency(calls)
        # A few slow calls among few are no verdict yet.
        if limit is not None and found.p50 <= limit < found.p95 and found.calls == few:
            more = min(many - few, int(seconds / 2 / step))
            found = statistics.latency(calls + self._bench.calls(max(1, more)))
        self._update(latency_ms=found)
        if limit is not None and found.p95 > limit:
            message = f"p95 latency {found.p95:.3g} ms is over the limit of {limit:g} ms"
            raise Failure("over_budget", message)

    def _run_block(self, steps: int) -> None:
        block = self._bench.run(steps)
        timing = Timing(**{name: getattr(block, name) for name in Timing.model_fields})
        timings, noise = (*self._record.timings, timing), self._before.history.noise
        if self._is_long:
            rate = statistics.rate(timings)
        else:
            rate = math.exp(statistics.steady_log_rate(timings, noise, self._policy)[0])
        if block.held_bytes is not None:
            self._held.append((block.steps, block.held_bytes))
        peaks = filter(None, (block.peak_memory_bytes, self._record.peak_memory_bytes))
        peak = max(peaks, default=None)
        self._update(timings=timings, samples_per_second=rate, peak_memory_bytes=peak)
        self._require_memory_within(self._question.memory_budget)
        self._asked.report(rate, len(timings))

    def _require_memory_within(self, allowed: float) -> None:
        if (peak := self._record.peak_memory_bytes or 0) > allowed:
            target = format_bytes(self._question.memory_target)
            raise Failure("over_budget", f"needs {format_bytes(peak)}; {target} may be used")

    def _reference_size(self) -> int:
        """The most samples that fp32 is expected to manage."""
        fp32, size = self._before.history.variants.get(Variant("fp32")), self._point.batch_size
        if fp32 is None or not fp32.trials:
            return size
        return int(min(fp32.reach, size)) if fp32.working else fp32.floor

    def _step_seconds(self) -> float:
        if self._record.timings:
            return min(timing.seconds / timing.steps for timing in self._record.timings)
        first = self._record.first_step_seconds or math.inf
        if self._point.variant not in self._before.curves:
            return first
        expected = self._before.step_seconds(self._point)
        if self._before.history.visits(self._point):
            return expected
        # Past a cliff the first step is the better guide; elsewhere it is mostly set-up.
        return min(first, max(expected, first / self._policy.set_up_steps))

    def _steps_for(self, seconds: float) -> int:
        return max(1, round(seconds / self._step_seconds()))

    def _remaining(self) -> float:
        return self._question.deadline - self._bench.elapsed()

    def _update(self, **changes: Any) -> None:
        self._record = self._record._replace(**changes)
