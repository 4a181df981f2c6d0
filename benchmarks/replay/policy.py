"""batchfit's real study and step schedule, run on the replay's stand-in device."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from batchfit import Spec
from batchfit._descriptor.names import DTYPES
from batchfit._search.bench import Point, Remarks, Stop
from batchfit._search.loop import Search
from batchfit._search.policy import POLICY, SearchPolicy
from batchfit._search.question import Question
from batchfit_probe.protocol.messages import Block, Failure, WarmUp
from device import Device, OutOfMemory


class ReplayBench:
    """Like the real probe, it reveals a block's total time and not its steps'."""

    def __init__(self, device: Device, time_limit: float) -> None:
        self._device = device
        self._time_limit = time_limit

    def elapsed(self) -> float:
        return self._device.clock

    @contextlib.contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        limit, self._time_limit = self._time_limit, min(self._time_limit, deadline)
        try:
            yield
        finally:
            self._time_limit = limit

    def take_remarks(self) -> Remarks:
        return Remarks()

    def reserved_bytes(self) -> None:
        return None

    def warm_up(self, point: Point, accumulation: int, purpose: str) -> WarmUp:
        self._point = point
        first = self.run(1)
        return WarmUp(first.seconds, first.peak_memory_bytes)

    def run(self, steps: int) -> Block:
        try:
            done = [self._device.step(*self._point[:2]) for _ in range(steps)]
        except OutOfMemory:
            raise Failure("oom", "out of memory") from None
        if self.elapsed() > self._time_limit:
            raise Stop("time_limit")
        seconds = sum(step.seconds for step in done)
        peak = max(step.peak_memory_bytes for step in done)
        return Block(steps, steps * self._point.batch_size, seconds, peak)

    def calls(self, count: int) -> list[float]:
        return [self.run(1).seconds for _ in range(count)]

    def check(self, point: Point, reference_size: int) -> None:
        """Recorded curves have no results to check, but the check's step is paid for."""
        self.warm_up(point, 1, "search")


def run(device: Device, confirm: bool, rules: SearchPolicy, **overrides: object) -> tuple[int, str]:
    if time_limit := os.environ.get("TIME_LIMIT"):
        overrides["limits.time"] = time_limit
    limits = {"min_batch_size": device.min_batch_size}
    spec = Spec.load({"model": "python:recorded:curve", "limits": limits}, overrides)
    dtypes = sorted(device.dtypes, key=DTYPES.index)
    question = Question.resolve(
        spec,
        dtypes,
        device="cuda:0",
        memory_budget=device.memory_budget,
        confirm=confirm,
        policy=rules,
    )
    search = Search(ReplayBench(device, spec.limits.time), question)
    return search.confirm(search.explore()).answer.point[:2]


def policy(device: Device, rules: SearchPolicy = POLICY) -> tuple[int, str]:
    """On the peers' terms: none has a tolerance, headroom, confirmation or time limit."""
    terms = {"tolerance": 0, "limits.headroom": 0, "limits.time": "720h"}
    return run(device, False, rules, **terms)


def policy_with_defaults(device: Device, rules: SearchPolicy = POLICY) -> tuple[int, str]:
    return run(device, True, rules)
