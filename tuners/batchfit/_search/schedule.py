"""How long one trial runs."""

from __future__ import annotations

import contextlib
import math
from typing import Any, cast

import numpy as np
import optuna

from batchfit._records.trial import Timing, Trial
from batchfit._search import statistics
from batchfit._search.bench import Bench, Exhausted, OwnSteps, Point, Stop, Variant
from batchfit._search.forecast import Forecast
from batchfit._search.history import LONG, History
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.plan import Plan
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import Failure


class TrialRunner:
    """Runs one trial. `finish` gives whatever was measured, also after a Failure ended it."""

    def __init__(
        self, bench: Bench, asked: optuna.Trial, point: Point, plan: Plan, before: Forecast
    ) -> None:
        self._bench = bench
        self._own_steps = cast(OwnSteps, bench)
        self._asked = asked
        self._point = point
        self._before = before
        self._question = question = before.question
        self._policy = before.policy
        self._objective = OBJECTIVES[question.objective]
        self._accumulation = question.accumulation(point.batch_size)
        self._is_long = plan.purpose in LONG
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
            purpose=plan.purpose,
            tried=plan.tried,
            learning_rate=plan.learning_rate,
            training_test=plan.test,
            hurried=plan.is_cut_short,
        )
        self._end = self._deadline()

    def run(self) -> None:
        purpose, abilities = self._record.purpose, self._question.abilities
        with self._bench.until(self._end):
            if purpose == "confirm" and abilities.checks_numerics:
                self._own_steps.check(self._point, self._reference_size())
            warm_up = self._bench.warm_up(self._point, self._accumulation, purpose)
            self._update(**vars(warm_up), reserved_memory_bytes=self._bench.reserved_bytes())
            self._require_memory_within(self._question.memory_budget)
            with contextlib.suppress(Exhausted):
                if self._is_long:
                    self._run_long()
                elif self._objective.is_metered:
                    self._run_metered()
                elif purpose == "option":
                    self._run_option()
                else:
                    self._run_short()
            is_new = purpose in ("search", "confirm", "baseline", "repeat") or self._record.tried
            if is_new and abilities.times_calls:
                self._measure_latency()
            self._require_memory_within(self._question.memory_target)
        if self._is_long and self._before.loader_cost(self._point):
            self._measure_end_to_end()

    def finish(self, **changes: Any) -> Trial:
        elapsed = self._bench.elapsed() - self._started
        self._update(elapsed_seconds=elapsed, **self._bench.take_remarks()._asdict(), **changes)
        return self._record

    def forecast(self) -> Forecast:
        """With this trial as it stands."""
        trials = [*self._before.history.trials, self._record]
        return Forecast(History(trials, self._question), self._bench.elapsed())

    def _deadline(self) -> float:
        """No trial may use up the time that is kept for the confirmation."""
        before, end = self._before, self._question.deadline
        if not self._question.confirm or not before.ranking or before.history.has_confirmed:
            return end
        if self._record.purpose == "confirm" or not before.can_confirm(before.leader):
            return end
        spare = before.remaining - before.confirm_cost(before.leader)
        expected = self._policy.overrun_factor * before.long_run_cost(self._point)
        return self._started + min(spare, max(self._policy.trial_share * spare, expected))

    def _run_metered(self) -> None:
        while (left := self._policy.energy_seconds - self._timed_seconds()) > 0:
            self._run_block(self._steps_for(left))

    def _run_option(self) -> None:
        """With or without an option. A run that was costly to start is seldom repeated."""
        policy, (least, usual) = self._policy, self._policy.option_blocks
        seconds = float(
            np.clip((self._bench.elapsed() - self._started) / 2, *policy.option_seconds)
        )
        while len(self._record.timings) < least or self._timed_seconds() < seconds:
            self._run_block(self._steps_for(seconds / usual))
            self._require_memory_within(self._question.memory_target)

    def _run_short(self) -> None:
        """One block, and a second if that is cheap or the first may have been interrupted."""
        steps, seconds = self._steps_for, self._before.block_seconds
        self._run_block(steps(seconds))
        self._require_memory_within(self._question.memory_target)
        is_cheap = (
            self._record.timings[0]._spent < self._policy.cheap_block_share * self._bench.elapsed()
        )
        is_speed = self._objective.compares_speed
        if self._point.variant.compiles:
            is_wanted = True  # there will be no second visit
        elif is_speed and (self._was_first_step_quick() or (is_cheap and self._is_slow())):
            is_wanted = True
        elif is_speed and is_cheap and self._asked.should_prune():
            is_wanted = False
            self._update(status="pruned")
        else:
            is_wanted = is_cheap
        if is_wanted:
            self._run_block(steps(seconds))

    def _is_slow(self) -> bool:
        if self._point.variant not in self._before.curves:
            return False
        expected = self._before.log_rate(self._point) - self._policy.surprise
        return math.log(statistics.rate(self._record.timings)) < expected

    def _was_first_step_quick(self) -> bool:
        """The first step is a second reading too, given how first steps have compared so far."""
        own = self._before.history.variants.get(self._point.variant)
        implied = statistics.step_after(self._record.first_step_seconds, own.timed if own else [])
        if implied is None:
            return self._is_slow()
        return self._step_seconds() > implied * math.exp(self._policy.surprise)

    def _run_long(self) -> None:
        policy, step, accumulation = self._policy, self._step_seconds(), self._accumulation
        question, (brief, full) = self._question, policy.confirm_start_share
        needs_length = question.abilities.checking_starts or self._record.purpose == "repeat"
        share = brief if self._objective.compares_speed and not needs_length else full
        start = question.abilities.fresh_start_seconds
        seconds = min(
            max(policy.confirm_share * self._before.elapsed, share * start),
            float(np.clip(policy.confirm_steps * step, *policy.confirm_seconds)),
            policy.confirm_remaining_share * self._remaining(),
        )
        is_confirmation, blocks = self._record.purpose == "confirm", policy.long_run_blocks
        seconds *= 1 if is_confirmation else policy.baseline_share
        steps = self._steps_for(seconds / policy.confirm_blocks)
        if (blocks + 1) * accumulation * step < self._remaining():
            steps = math.ceil(steps / accumulation) * accumulation
        while len(self._record.timings) < blocks or self._timed_seconds() < seconds:
            self._run_block(steps)
            self._require_memory_within(self._question.memory_target)
            if 2 * self._record.timings[-1]._spent > self._remaining():
                return
            # One rise in memory says nothing yet about a leak.
            blocks += is_confirmation and statistics.has_one_rise(self._held, policy)
        if is_confirmation:
            self._watch_for_leak()

    def _watch_for_leak(self) -> None:
        """Caches and heaps grow for a while too, so growth counts only if it does not level off."""
        policy, blocks = self._policy, self._policy.confirm_blocks // 2
        growth = statistics.growth_per_step(self._held, policy)
        for _ in range(policy.leak_rounds if growth else 0):
            seconds = self._timed_seconds()
            if seconds > policy.confirm_remaining_share * self._remaining():
                return
            del self._held[:-1]
            for _ in range(blocks):
                self._run_block(self._steps_for(seconds / blocks))
                self._require_memory_within(self._question.memory_target)
            earlier, growth = growth or 0, statistics.growth_per_step(self._held, policy)
            if not growth or growth < earlier / 2:
                growth = 0
                break
        self._update(memory_growth_bytes_per_step=growth)

    def _measure_latency(self) -> None:
        policy, limit = self._policy, self._question.limits.latency_ms
        if limit is not None:
            self._time_calls(limit)
        elif not self._question.trains and self._record.purpose in ("confirm", "repeat"):
            # These calls only inform, so they cannot undo the run.
            with contextlib.suppress(Failure, Stop):
                if self._step_seconds() < policy.brief_latency_share * self._remaining():
                    self._time_calls(None)

    def _time_calls(self, limit: float | None) -> None:
        policy = self._policy
        # A call also copies its results to the host, so it can take far longer than a step.
        calls = self._own_steps.calls(1)
        few, many = policy.latency_calls
        seconds = policy.latency_remaining_share * self._remaining()
        if limit is None or 1000 * self._step_seconds() > policy.hopeless_latency_factor * limit:
            seconds = min(seconds, policy.brief_latency_share * self._bench.elapsed())
        affordable = int(seconds / max(calls[0], self._step_seconds()))
        for wanted in (many,) if self._is_long else (few, many):
            if (more := min(wanted, affordable) - len(calls)) > 0:
                calls += self._own_steps.calls(more)
            found = statistics.latency(calls)
            # A few slow calls among few are no verdict yet.
            if limit is None or not found.p50 <= limit < found.p95:
                break
        self._update(latency_ms=found)
        if limit is not None and found.p95 > limit:
            message = f"p95 latency {found.p95:.3g} ms is over the limit of {limit:g} ms"
            raise Failure("over_budget", message)

    def _measure_end_to_end(self) -> None:
        """A loader that fails or is very slow does not undo the run; the analysis reports it."""
        share = self._policy.confirm_remaining_share
        with (
            contextlib.suppress(Failure, Stop),
            self._bench.until(self._bench.elapsed() + share * self._remaining()),
        ):
            feed = self._own_steps.feed(None, self._policy.feed_seconds)
            timing = Timing(steps=feed.steps, samples=feed.samples, seconds=feed.seconds)
            self._update(end_to_end=timing)

    def _run_block(self, steps: int) -> None:
        block = self._bench.run(steps)
        timing = Timing(**{name: getattr(block, name) for name in Timing.model_fields})
        timings, noise = (*self._record.timings, timing), self._before.history.noise
        if self._is_long:
            rate = statistics.rate(statistics.counted(timings, noise, self._policy))
        else:
            rate = math.exp(statistics.steady_log_rate(timings, noise, self._policy)[0])
        if block.compiling:
            self._update(**vars(block.compiling))
        if block.held_bytes is not None:
            self._held.append((block.steps, block.held_bytes))
        peaks = filter(None, (block.peak_memory_bytes, self._record.peak_memory_bytes))
        peak = max(peaks, default=None)
        self._update(timings=timings, samples_per_second=rate, peak_memory_bytes=peak)
        self._require_memory_within(self._question.memory_budget)
        self._asked.report(rate, len(timings))

    def _require_memory_within(self, allowed: float) -> None:
        peak, reserved = (
            self._record.peak_memory_bytes or 0,
            self._record.reserved_memory_bytes or 0,
        )
        if peak + reserved > allowed:
            target = format_bytes(max(0, self._question.memory_target - reserved))
            raise Failure("over_budget", f"needs {format_bytes(peak)}; {target} may be used")

    def _reference_size(self) -> int:
        """The most samples that fp32 is expected to manage."""
        variants, size = self._before.history.variants, self._point.batch_size
        is_own = self._question.abilities.checking_starts and Variant("fp32") not in variants
        fp32 = variants.get(Variant("as-is" if is_own else "fp32"))
        if fp32 is None or not fp32.trials:
            return size
        return int(min(fp32.reach, size)) if fp32.working else fp32.floor

    def _step_seconds(self) -> float:
        if self._record.timings:
            return min(timing._spent / timing.steps for timing in self._record.timings)
        first = self._record.first_step_seconds or math.inf
        if self._point.variant not in self._before.curves:
            return first
        expected = self._before.step_seconds(self._point)
        if self._before.history.visits(self._point):
            return expected
        # Past a cliff the first step is the better guide; elsewhere it is mostly set-up.
        return min(first, max(expected, first / self._policy.set_up_steps))

    def _timed_seconds(self) -> float:
        return sum(timing._spent for timing in self._record.timings)

    def _steps_for(self, seconds: float) -> int:
        return max(1, round(seconds / self._step_seconds()))

    def _remaining(self) -> float:
        return self._end - self._bench.elapsed()

    def _update(self, **changes: Any) -> None:
        self._record = self._record._replace(**changes)
