"""The part of a bench for `mode: generate`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace

from batchfit._process.benches.base import DeviceBench
from batchfit._process.timeouts import timeout
from batchfit._search.bench import Abilities
from batchfit_probe.protocol.messages import Answered, Calls
from batchfit_probe.serving.step_session import StepSession


class GenerationPart:
    """The steps of generation may be estimates, so this times single calls, and those in full."""

    def __init__(self, bench: DeviceBench) -> None:
        self._bench = bench

    def adapted(self, abilities: Abilities) -> Abilities:
        """A call has no step whose parts could explain the answer."""
        is_needed = self._bench.job["mode"] == "generate"
        return replace(abilities, generates=True, explains=False) if is_needed else abilities

    @property
    def prompts_vary(self) -> bool:
        return bool(self._bench.data and self._bench.data.varies)

    def generate(self, count: int, seconds: float, in_full: bool, on_longest: bool) -> Calls:
        bench = self._bench
        with self._timeout(count, seconds):
            found = bench.session.call(StepSession.generate, count, in_full, on_longest)
        return replace(found, peak_memory_bytes=bench.total_memory(found.peak_memory_bytes))

    def answer(self, start: int, seconds: float, with_estimate: bool) -> Answered:
        with self._timeout(1 + with_estimate, seconds):
            return self._bench.session.call(StepSession.answer, start, with_estimate)

    def _timeout(self, count: int, seconds: float) -> AbstractContextManager[None]:
        bench, point = self._bench, self._bench.trial_point
        assert point is not None
        steps = max(count, int(count * seconds / bench.timeouts.step_seconds[point]))
        return bench.session.watching(timeout(bench.timeouts.steps(point, steps)))
