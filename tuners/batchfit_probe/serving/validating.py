"""Validation at one batch size, straight after training steps."""

from __future__ import annotations

import time

from batchfit_probe.interfaces import Device, Validating
from batchfit_probe.protocol.messages import Validated

_LEAST_BATCHES = 2


def validate(workload: Validating, device: Device, size: int, seconds: float) -> Validated:
    """The most demanding batch gives the memory, and typical ones the rate."""
    device.reset_peak()
    kept = workload.validate(workload.validation_batches(size, is_worst=True))
    count, timed = 0, 0.0
    while count < _LEAST_BATCHES or timed < seconds:
        batches = workload.validation_batches(size, is_worst=False)
        device.synchronize()
        start = time.perf_counter()
        workload.validate(batches)
        device.synchronize()
        count, timed = count + 1, timed + time.perf_counter() - start
    return Validated(timed / count, device.peak_bytes(), kept // size)
