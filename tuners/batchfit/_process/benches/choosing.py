"""Which bench measures which kind of model, and which part races on it."""

from __future__ import annotations

from batchfit._descriptor.spec import Spec
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.loop import LoopBench
from batchfit._process.benches.loop_racing import LoopRacing
from batchfit._process.benches.step_racing import StepRacing
from batchfit._process.benches.steps import StepBench

Racer = LoopRacing | StepRacing


def bench_for(spec: Spec) -> type[DeviceBench]:
    return LoopBench if spec._program().starts_itself else StepBench


def racer_on(bench: DeviceBench) -> Racer:
    if isinstance(bench, LoopBench):
        return LoopRacing(bench)
    assert isinstance(bench, StepBench)
    return StepRacing(bench)
