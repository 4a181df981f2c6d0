"""Times single calls of `generate`."""

from __future__ import annotations

from batchfit_probe.interfaces import Device, Generating, Workload
from batchfit_probe.protocol.messages import Answered, Calls


def generate(
    workload: Workload, device: Device, count: int, in_full: bool, on_longest: bool
) -> Calls:
    assert isinstance(workload, Generating)
    loads = [(count, workload.load_longest_batch())] if on_longest else workload.load_block(count)
    calls = [workload.time_call(in_full) for times, _ in loads for _ in range(times)]
    return Calls(calls, device.peak_bytes())


def answer(workload: Workload, start: int, with_estimate: bool) -> Answered:
    assert isinstance(workload, Generating)
    return workload.answer(start, with_estimate)


def take_seconds_at_limit(workload: Workload) -> tuple[float, float, float] | None:
    return workload.take_seconds_at_limit() if isinstance(workload, Generating) else None
