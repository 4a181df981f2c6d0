"""Notices other processes that compete for the device."""

from __future__ import annotations

import contextlib
import os
import sys
import time

import psutil

from batchfit._process.host import processor_quotas
from batchfit._process.meters import Meter, nvml_gpu
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import DeviceInfo

# Share of the processor, and of a GPU's memory, that others may use unremarked.
_CPU_SHARE, _MEMORY_SHARE = 0.25, 0.1
_IDLE_SHARE, _SETTLING_SECONDS = 0.05, 1.5


class Neighbours:
    """Create it before the first probe starts, and ask of a GPU once all probes have ended."""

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
        contexts = _contexts(device) if device.kind == "cuda" else {}
        # A caller that has used the GPU keeps its memory there while it waits for us.
        own = max(contexts.pop(os.getpid(), 0), _callers_tensors(device))
        if contexts and _stays_busy(device):
            return f"were computing on {device.name}"
        if device.total_memory_bytes and device.free_memory_bytes:
            held = device.total_memory_bytes - device.free_memory_bytes - own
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


def _contexts(device: DeviceInfo) -> dict[int, int]:
    """The memory of each process on an NVIDIA GPU, whether it computes or not."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(nvml_gpu(pynvml, device))
        return {process.pid: process.usedGpuMemory or 0 for process in running}
    return {}


def _stays_busy(device: DeviceInfo) -> bool:
    """The counter looks back for up to a second, so at first it still shows our own steps."""
    meter, deadline = Meter(device), time.monotonic() + _SETTLING_SECONDS
    while (meter.utilization_now() or 0) > _IDLE_SHARE:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.05)
    return False


def _callers_tensors(device: DeviceInfo) -> int:
    """NVML knows no other vendor's GPU, and in a container no process by our own number."""
    api = getattr(sys.modules.get("torch"), "xpu" if device.kind == "xpu" else "cuda", None)
    if api is None or not api.is_initialized():
        return 0
    gpus = {index: api.get_device_properties(index) for index in range(api.device_count())}
    same = (index for index, gpu in gpus.items() if str(getattr(gpu, "uuid", 0)) == device.uuid)
    return sum(int(api.memory_reserved(index)) for index in same)
