"""Devices whose memory is the process's own, for any framework."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from batchfit_probe.devices import process_memory
from batchfit_probe.interfaces import Device
from batchfit_probe.protocol.messages import DeviceInfo

_FLAGS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


class HostDevice(Device):
    """Reads memory from the operating system's counters for this process."""

    def __init__(self) -> None:
        self._meter = process_memory.PeakMeter(os.getpid())

    def synchronize(self) -> None:
        """Work on the CPU is finished when its call returns."""

    def set_cap(self, size: int) -> None:
        """The tuner watches the process from outside: no rlimit bounds resident memory."""

    def reset_peak(self) -> None:
        self._meter.reset()

    def peak_bytes(self) -> int | None:
        return self._meter.read().peak

    def held_bytes(self) -> int | None:
        return process_memory.heap_in_use()

    def empty_cache(self) -> None:
        process_memory.return_free_heap()


class HostCpu(HostDevice):
    """The processor, with the dtypes that it has hardware for."""

    kind = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.info = self.describe(0)

    @classmethod
    def count(cls) -> int:
        return 1

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        return DeviceInfo(
            cls.kind,
            cls.kind,
            processor_name(),
            host_memory_bytes(),
            None,
            cls.dtypes(),
            shares_host_memory=True,
        )

    @classmethod
    def dtypes(cls) -> dict[str, str]:
        return _cpu_dtypes()


def _cpu_dtypes() -> dict[str, str]:
    dtypes = {"fp64": "native", "fp32": "native", "bf16": "unknown", "fp16": "unknown"}
    with contextlib.suppress(OSError):
        flags = set(Path("/proc/cpuinfo").read_text().split())
        dtypes |= {d: "native" if flags & names else "emulated" for d, names in _FLAGS.items()}
    return dtypes


def host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def processor_name() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True, timeout=5).strip()
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
