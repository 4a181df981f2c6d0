"""The bench for `mode: generate`."""

from __future__ import annotations

from dataclasses import replace

from batchfit._process.bench import ProbeBench
from batchfit._process.timeouts import timeout
from batchfit_probe.protocol.messages import Calls, DataInfo
from batchfit_probe.serving.session import Session


class GenerationBench(ProbeBench):
    """Its steps may be estimates, so it also times single calls, and those in full."""

    def load(self) -> DataInfo:
        data = super().load()
        self.abilities = replace(self.abilities, generates=True, explains=False)
        return data

    @property
    def prompts_vary(self) -> bool:
        return bool(self.data and self.data.varies)

    def generate(self, count: int, seconds: float, in_full: bool, on_longest: bool) -> Calls:
        assert self._point is not None
        steps = count * seconds / self.timeouts.step_seconds[self._point]
        with self.session.watching(
            timeout(self.timeouts.steps(self._point, max(count, int(steps))))
        ):
            found = self.session.call(Session.generate, count, in_full, on_longest)
        return replace(found, peak_memory_bytes=self._total(found.peak_memory_bytes))
