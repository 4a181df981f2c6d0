"""A GPU's own counters of energy and utilisation, from NVML or amdsmi."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from batchfit_probe.protocol.messages import Block, DeviceInfo, Feed

_LONGEST_STANDSTILL = 1.0

_Read = Callable[[], float]
_Steps = TypeVar("_Steps", Block, Feed)


class Meter:
    """Sampled while a probe works. Its times and the probe's are of the same system-wide clock."""

    def __init__(self, device: DeviceInfo) -> None:
        self._readers: dict[str, _Read] = {}
        self._samples: dict[str, list[tuple[float, float]]] = {}
        # Each library has errors of its own, and a GPU may have one counter but not the other.
        with contextlib.suppress(Exception):
            for name, read in {"cuda": _nvidia, "rocm": _amd}[device.kind](device).items():
                with contextlib.suppress(Exception):
                    self._samples[name] = [(time.monotonic(), float(read()))]
                    self._readers[name] = read
        self._first_energy = self._samples.get("joules", [])[:1]

    def has_energy(self) -> bool:
        """Some of AMD's counters can be read, and stand still. A sound one rises even at rest."""
        for read_at, _ in self._first_energy:
            self.sample()
            while not self._energy_rose() and time.monotonic() < read_at + _LONGEST_STANDSTILL:
                time.sleep(0.02)
                self.sample()
        return self._energy_rose()

    def _energy_rose(self) -> bool:
        latest = self._samples.get("joules", [])[-1:]
        return any(now > first for _, now in latest for _, first in self._first_energy)

    def restart(self) -> Callable[[], None]:
        """Returns the function to call while the probe works."""
        self._samples = {name: [] for name in self._readers}
        self.sample()
        return self.sample

    def added_to(self, steps: _Steps) -> _Steps:
        """With what the counters showed while they ran."""
        self.sample()
        span = (steps.ended - steps.seconds, steps.ended)
        energy = {"joules": self.joules(*span)} if isinstance(steps, Block) else {}
        return replace(steps, utilization=self.utilization(*span), **energy)  # type: ignore[arg-type]

    def sample(self) -> None:
        for name, read in self._readers.items():
            with contextlib.suppress(Exception):
                self._samples[name].append((time.monotonic(), float(read())))

    def joules(self, start: float, end: float) -> float | None:
        if len(samples := self._samples.get("joules", [])) < 2 or not self._energy_rose():
            return None
        before, after = np.interp([start, end], *np.array(samples).T)
        return float(after - before)

    def utilization_now(self) -> float | None:
        start = time.monotonic()
        self.sample()
        return self.utilization(start, time.monotonic())

    def utilization(self, start: float, end: float) -> float | None:
        shares = [share for at, share in self._samples.get("busy", []) if start <= at <= end]
        return sum(shares) / len(shares) if shares else None


def nvml_gpu(nvml: Any, device: DeviceInfo) -> Any:
    """NVML and CUDA number GPUs differently."""
    nvml.nvmlInit()
    if device.uuid:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid.removeprefix('GPU-')}")
    return nvml.nvmlDeviceGetHandleByPciBusId(device.bus_id or "")


def _nvidia(device: DeviceInfo) -> dict[str, _Read]:
    nvml = import_module("pynvml")
    gpu = nvml_gpu(nvml, device)
    return {
        "joules": lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3,
        "busy": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
    }


def _amd(device: DeviceInfo) -> dict[str, _Read]:
    smi = import_module("amdsmi")
    smi.amdsmi_init()
    gpus = smi.amdsmi_get_processor_handles()
    gpu = next(c for c in gpus if smi.amdsmi_get_gpu_device_bdf(c).lower() == device.bus_id)

    def joules() -> float:
        count = smi.amdsmi_get_energy_count(gpu)
        return float(count["energy_accumulator"] * count["counter_resolution"] / 1e6)

    return {
        "joules": joules,
        "busy": lambda: smi.amdsmi_get_gpu_activity(gpu)["gfx_activity"] / 100,
    }
