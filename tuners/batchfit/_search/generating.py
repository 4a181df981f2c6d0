"""A trial of text generation, whose steps may be estimates of a call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from statistics import median
from typing import Protocol, cast

from batchfit._records.trial import Timing
from batchfit._search import statistics
from batchfit._search.bench import Stop
from batchfit._search.latencies import latency_limits
from batchfit._search.schedule import TrialRunner
from batchfit_probe.protocol.messages import Call, Calls, Failure


class Generator(Protocol):
    """The part of a bench that makes single calls."""

    @property
    def prompts_vary(self) -> bool: ...

    def generate(self, count: int, seconds: float, in_full: bool, on_longest: bool) -> Calls:
        """Time single calls at the trial's point, each expected to take so many seconds."""


class _HasGenerator(Protocol):
    generator: Generator


class GenerationRunner(TrialRunner):
    """Times calls on the longest prompts, and confirms an estimate with real calls."""

    @property
    def _generator(self) -> Generator:
        return cast(_HasGenerator, self._bench).generator

    def _measure_latency(self) -> None:
        limits = latency_limits(self._question.limits)
        is_confirmation = self._record.purpose == "confirm"
        seconds = self._record.batch_size / (self._record.samples_per_second or 1)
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
        if in_full and self._record.latency_ms:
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
