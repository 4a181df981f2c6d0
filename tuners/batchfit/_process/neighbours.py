"""Notices other processes that compete for the device."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from batchfit._process.host import processor_quotas
from batchfit._process.meters import nvml_card
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import DeviceInfo

# Share of the processor, and of a card's memory, that others may use unremarked.
_CPU_SHARE, _MEMORY_SHARE = 0.25, 0.1


class Neighbours:
    """Create it before the first probe starts, and ask of a card once all probes have ended."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._pools_at_start = _pools()
        self._caller_at_start = _caller_seconds()
        # What the caller had already started, such as a training run, is not part of the job.
        self._earlier = {child: _family_seconds(child) for child in psutil.Process().children()}

    def own_seconds(self) -> float:
        """The processor time that this process and its probes have used so far."""
        running = set(psutil.Process().children())
        probes = sum(_family_seconds(child) for child in running - self._earlier.keys())
        # A child that has ended brings its whole life's time into the caller's count.
        inherited = sum(self._earlier[child] for child in self._earlier.keys() - running)
        return _caller_seconds() - self._caller_at_start + probes - inherited

    def processor_use(self) -> str | None:
        seconds, own = time.monotonic() - self._started, self.own_seconds()
        share = max(
            (used - before - own) / (seconds * cores)
            for (cores, used), (_, before) in zip(_pools(), self._pools_at_start, strict=False)
        )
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


def _pools() -> list[tuple[float, float]]:
    """The cores that this job may run on, and each quota that it shares: how many cores, and the
    seconds that anything has used of them."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        cores = [cores[index] for index in os.sched_getaffinity(0) if index < len(cores)] or cores
    used = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
    return [(len(cores), used), *processor_quotas()]


def _caller_seconds() -> float:
    # Unlike psutil, this counts ended children on macOS too.
    return sum(os.times()[:4])


def _family_seconds(parent: psutil.Process) -> float:
    """The processor time of a process and its descendants, ended ones included."""
    seconds = 0.0
    with contextlib.suppress(psutil.Error):
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
    return seconds


def _compute_processes(device: DeviceInfo) -> int:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(nvml_card(pynvml, device))
        # A caller that has used the card keeps a context there while it waits for us.
        return sum(process.pid != os.getpid() for process in running)
    return 0
