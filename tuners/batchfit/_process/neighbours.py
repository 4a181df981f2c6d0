"""Notices other processes that compete for the device."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from batchfit._units import format_bytes
from batchfit_probe.messages import DeviceInfo

# Share of the processor, and of a card's memory, that others may use unremarked.
_CPU_SHARE, _MEMORY_SHARE = 0.25, 0.1


class Neighbours:
    """Create it before the first probe starts, and ask once all probes have ended."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._foreign_at_start = _foreign_cpu_seconds()

    def activity(self, device: DeviceInfo) -> str | None:
        if device.kind == "cpu":
            capacity = (time.monotonic() - self._started) * (psutil.cpu_count() or 1)
            share = (_foreign_cpu_seconds() - self._foreign_at_start) / capacity
            return f"used {share:.0%} of the processor" if share > _CPU_SHARE else None
        if device.kind == "cuda" and device.uuid and (count := _compute_processes(device.uuid)):
            return f"were computing on {device.name} ({count} of them)"
        if device.total_memory_bytes and device.free_memory_bytes:
            held = device.total_memory_bytes - device.free_memory_bytes
            if held > _MEMORY_SHARE * device.total_memory_bytes:
                return f"held {format_bytes(held)} of {device.name}"
        return None


def _foreign_cpu_seconds() -> float:
    system, own = psutil.cpu_times(), psutil.Process().cpu_times()
    busy = system.user + system.system + getattr(system, "nice", 0)
    return float(busy - own.user - own.system - own.children_user - own.children_system)


def _compute_processes(uuid: str) -> int:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            # NVML and CUDA number cards differently; the UUID is common to both.
            card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.removeprefix('GPU-')}")
            # A caller that has used the card keeps a context there while it waits for us.
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
            return sum(process.pid != os.getpid() for process in running)
        finally:
            pynvml.nvmlShutdown()
    return 0
