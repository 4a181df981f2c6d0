"""Notices other processes that compete for the device."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from batchfit._process.meters import nvml_card
from batchfit._units import format_bytes
from batchfit_probe.messages import DeviceInfo

# Share of the processor, and of a card's memory, that others may use unremarked.
_CPU_SHARE, _MEMORY_SHARE = 0.25, 0.1


class Neighbours:
    """Create it before the first probe starts, and ask of a card once all probes have ended."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._foreign_at_start = _foreign_cpu_seconds()

    def processor_use(self) -> str | None:
        capacity = (time.monotonic() - self._started) * (psutil.cpu_count() or 1)
        share = (_foreign_cpu_seconds() - self._foreign_at_start) / capacity
        return f"used {share:.0%} of the processor" if share > _CPU_SHARE else None

    def activity(self, device: DeviceInfo) -> str | None:
        if device.kind == "cpu":
            return self.processor_use()
        if device.kind == "cuda" and (count := _compute_processes(device)):
            return f"were computing on {device.name} ({count} of them)"
        if device.total_memory_bytes and device.free_memory_bytes:
            held = device.total_memory_bytes - device.free_memory_bytes
            if held > _MEMORY_SHARE * device.total_memory_bytes:
                return f"held {format_bytes(held)} of {device.name}"
        return None


def _foreign_cpu_seconds() -> float:
    system, us = psutil.cpu_times(), psutil.Process()
    busy: float = system.user + system.system + getattr(system, "nice", 0)
    for process in (us, *us.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            busy -= sum(process.cpu_times()[:4])
    return busy


def _compute_processes(device: DeviceInfo) -> int:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(nvml_card(pynvml, device))
        # A caller that has used the card keeps a context there while it waits for us.
        return sum(process.pid != os.getpid() for process in running)
    return 0
