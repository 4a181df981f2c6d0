"""A trial of text generation, whose steps may be estimates of a call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from statistics import median
from typing import Any, Protocol, cast

from batchfit._records.answers import Answers
from batchfit._records.trial import Timing, Trial
from batchfit._search import shortcut, statistics
from batchfit._search.bench import Stop
from batchfit._search.generation_lengths import Shares, shares_of
from batchfit._search.generation_rates import at_real_lengths, call_at_limit, lengths_of
from batchfit._search.latencies import latency_limits
from batchfit._search.schedule import TrialRunner
from batchfit_probe.protocol.messages import Answered, Call, Calls, Failure


class Generator(Protocol):
    """The part of a bench that makes single calls."""

    @property
    def prompts_vary(self) -> bool: ...

    def generate(self, count: int, seconds: float, in_full: bool, on_longest: bool) -> Calls:
        """Time single calls at the trial's point, each expected to take so many seconds."""

    def answer(self, start: int, seconds: float, with_estimate: bool) -> Answered:
        """One real call on the sampled prompts from `start` on, of up to so many seconds."""


class _HasGenerator(Protocol):
    generator: Generator


class GenerationRunner(TrialRunner):
    """Times calls on the longest prompts, learns how long real answers are, and confirms an
    estimate with real calls."""

    @property
    def _generator(self) -> Generator:
        return cast(_HasGenerator, self._bench).generator

    @property
    def _trials(self) -> list[Trial]:
        return [*self._before.history.trials, self._record]

    def run(self) -> None:
        super().run()
        at_limit = call_at_limit([self._record])
        is_answering = self._is_long or self._record.purpose in ("search", "finalist")
        if at_limit is None or not is_answering:
            return
        # The run stands if time runs out here. A call that fails does undo it.
        with contextlib.suppress(Stop), self._bench.until(self._end):
            self._answer_prompts(at_limit)

    def finish(self, **changes: Any) -> Trial:
        self._apply_lengths()
        return super().finish(**changes)

    def _run_block(self, steps: int) -> None:
        super()._run_block(steps)
        self._apply_lengths()

    def _apply_lengths(self) -> None:
        self._record = at_real_lengths(self._trials, self._policy)[-1]

    def _answer_prompts(self, at_limit: Shares) -> None:
        """Real calls add to the sample until it is enough. In a long run they also check the
        estimate, for about as long as its steps were timed."""
        size, start, policy = self._record.batch_size, self._bench.elapsed(), self._policy
        sampling, room = self._time_for_answers()
        lengths = lengths_of(self._trials)
        is_enough = bool(lengths and lengths.is_enough(size))
        # Before any answer is known, a call may be far quicker than one to the limit.
        is_first = not lengths and not self._before.history.timed
        expected = 0.0 if is_first else self._call_seconds()
        if (is_enough and not self._is_long) or policy.full_call_margin * expected >= room:
            return
        seconds = max(sampling * (not is_enough), self._timed_seconds() * self._is_long)
        end = start + min(seconds, room, policy.answering_remaining_share * self._remaining())
        with self._bench.until(start + room if is_first else self._end):
            for count in range(1, policy.latency_calls[1] + 1):
                added = self._answer(at_limit, start)
                now = self._bench.elapsed()
                is_checked = not self._is_long or now - start >= self._timed_seconds()
                if now + (now - start) / count > end or (is_checked and self._has_enough(added)):
                    return

    def _time_for_answers(self) -> tuple[float, float]:
        """What the trial may spend on a larger sample, and the most that one call may take."""
        each, total = (share * self._question.deadline for share in self._policy.answering_shares)
        if self._record.purpose == "confirm":
            return each, self._remaining()
        left = self._question.deadline - self._bench.elapsed()
        room = min(self._policy.answering_remaining_share * left, self._remaining())
        if self._is_long:
            return each, room
        return each, min(room, total - shortcut.answering_seconds(self._before.history.current))

    def _has_enough(self, added: int) -> bool:
        lengths = lengths_of(self._trials)
        return not added or bool(lengths and lengths.is_enough(self._record.batch_size))

    def _answer(self, at_limit: Shares, start: float) -> int:
        """One call, added to the trial's since `start`. Returns how many prompts were new."""
        known = sum(len(trial.answers.lengths) for trial in self._trials if trial.answers)
        # Where batches differ in their padding, only the same batch can be compared.
        with_estimate = self._is_long and self._generator.prompts_vary
        found = self._generator.answer(known, float(at_limit.sum()), with_estimate)
        shares = shares_of(found.steps, found.new_tokens)
        estimate = float(shares @ (found.seconds_at_limit or at_limit)) * self._is_long
        answers = self._record.answers or Answers(
            prompts=found.prompts,
            shuffled=found.is_shuffled,
            new_tokens=found.new_tokens,
            lengths=(),
            calls=0,
            seconds=0,
            spent_seconds=0,
        )
        answers = answers._replace(
            lengths=(*answers.lengths, *found.lengths),
            calls=answers.calls + 1,
            seconds=answers.seconds + found.seconds,
            estimated_seconds=(answers.estimated_seconds or 0) + estimate or None,
            spent_seconds=self._bench.elapsed() - start,
        )
        self._update(answers=answers)
        return len(found.lengths)

    def _call_seconds(self) -> float:
        return self._record.batch_size / (self._record.samples_per_second or 1)

    def _measure_latency(self) -> None:
        limits = latency_limits(self._question.limits)
        is_confirmation = self._record.purpose == "confirm"
        at_limit = call_at_limit([self._record])
        seconds = self._call_seconds() if at_limit is None else float(at_limit.sum())
        is_estimate = self._record.timings[0].spent_seconds is not None
        in_full = is_confirmation and is_estimate and self._fits(seconds)
        if not (limits or in_full or (is_confirmation and self._fits(self._step_seconds()))):
            return
        # Without a limit, the run stands if time runs out here. A call that fails does undo it.
        with contextlib.nullcontext() if limits else contextlib.suppress(Stop):
            calls = self._call(seconds if in_full else self._step_seconds(), in_full, True)
            self._keep_latencies(calls)
        for limit in limits:
            if limit.is_passed_by(self._record):
                raise Failure("over_budget", limit.complaint(self._record))
        if in_full and self._record.latency_ms and at_limit is None:
            with contextlib.suppress(Stop):
                self._keep_rate(calls, seconds)

    def _keep_latencies(self, calls: Sequence[Call]) -> None:
        later = [call.per_token_seconds for call in calls if call.per_token_seconds is not None]
        self._update(
            latency_ms=statistics.latency([call.seconds for call in calls]),
            first_token_ms=1000 * median(call.first_token_seconds for call in calls),
            per_token_ms=1000 * median(later) if later else None,
        )

    def _keep_rate(self, calls: Sequence[Call], seconds: float) -> None:
        """The longest prompts prove the memory, but are slower than the user's usual ones."""
        if self._generator.prompts_vary:
            if not self._fits(seconds):
                return
            calls = self._call(seconds, True, False)
        full_calls = Timing(
            steps=len(calls),
            samples=sum(call.samples for call in calls),
            seconds=sum(call.seconds for call in calls),
            tokens=sum(call.tokens for call in calls),
        )
        self._update(full_calls=full_calls)

    def _call(self, seconds: float, in_full: bool, on_longest: bool) -> list[Call]:
        """One call, or as many quick ones as the trial's steps have taken time."""
        wanted = int(min(self._timed_seconds(), self._remaining() / 4) / seconds)
        count = min(max(1, wanted), self._policy.latency_calls[self._is_long])
        found = self._generator.generate(count, seconds, in_full, on_longest)
        peaks = filter(None, (found.peak_memory_bytes, self._record.peak_memory_bytes))
        self._update(peak_memory_bytes=max(peaks, default=None))
        self._require_memory_within(self._question.memory_target)
        return found.calls

    def _fits(self, seconds: float) -> bool:
        return self._policy.full_call_margin * seconds < self._remaining()
