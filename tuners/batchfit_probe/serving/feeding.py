"""The loop that a user would run: read a batch, copy it over, take a step."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any

from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.interfaces import Device, Workload
from batchfit_probe.protocol.messages import Feed


def feed(
    workload: Workload,
    device: Device,
    batches: Iterator[Any],
    workers: int,
    accumulation: int,
    seconds: float,
) -> Feed:
    """Workers deliver in bursts, so whole rounds are timed, after one that lets them start."""
    steps = samples = 0
    waited = 0.0

    def one_round() -> None:
        nonlocal steps, samples, waited
        for _ in range(max(1, workers)):
            asked = time.monotonic()
            with as_data_errors():
                batch = next(batches)
            waited += time.monotonic() - asked
            samples += workload.put(batch)
            workload.compute()
            if (steps := steps + 1) % accumulation == 0:
                workload.update()

    began, used = time.monotonic(), sum(os.times()[:4])
    one_round()
    device.synchronize()
    steps, samples, waited, start = 0, 0, 0.0, time.monotonic()
    while not steps or time.monotonic() - start < seconds:
        one_round()
    device.synchronize()
    end = time.monotonic()
    # A worker's time is added to ours when it ends.
    getattr(batches, "close", lambda: None)()
    cores = (sum(os.times()[:4]) - used) / (time.monotonic() - began)
    return Feed(steps, samples, end - start, waited, cores, end)
