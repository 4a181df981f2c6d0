"""The part of a bench that runs a trainer's evaluation, in the probe that has just trained."""

from __future__ import annotations

from dataclasses import replace

from batchfit._process.benches.steps import StepBench
from batchfit_probe.protocol.messages import Validated, ValidationData
from batchfit_probe.serving.step_session import StepSession


class ValidationPart:
    """For any workload that has evaluation data."""

    def __init__(self, bench: StepBench) -> None:
        self._bench = bench

    def data(self) -> ValidationData | None:
        return self._bench.ask(StepSession.validation_data)

    def measure(self, size: int, seconds: float) -> Validated:
        bench = self._bench
        bench.session.watchdog.begin_trial()
        found = bench.session.call(StepSession.validate, size, seconds)
        return replace(found, peak_memory_bytes=bench.total_memory(found.peak_memory_bytes))
