"""PyTorch on a Mac's GPU."""

from __future__ import annotations

import contextlib
import platform

import torch

from batchfit_probe.backends.pytorch.devices.base import TorchDevice
from batchfit_probe.devices.host_device import HostDevice, processor_name
from batchfit_probe.protocol.messages import DeviceInfo


class Mps(HostDevice, TorchDevice):
    """Apple silicon. Memory is the process's footprint, which includes Metal's buffers."""

    kind = torch_type = "mps"

    def __init__(self) -> None:
        super().__init__()
        self.info = self.describe(0)

    @classmethod
    def count(cls) -> int:
        return int(torch.backends.mps.is_available())

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        dtypes = {"fp32": "native", "fp16": "native"}
        if torch.backends.mps.is_macos_or_newer(14, 0):
            dtypes["bf16"] = "unknown"
        has_name = hasattr(torch.backends.mps, "get_name")
        name = torch.backends.mps.get_name() if has_name else processor_name()
        total = torch.mps.recommended_max_memory()
        driver = f"macOS {platform.mac_ver()[0]}".strip()
        return DeviceInfo(
            "mps", "mps", name, total, None, dtypes, shares_host_memory=True, driver=driver
        )

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def set_cap(self, size: int) -> None:
        # Uncapped, MPS swaps up to 1.7 times the recommended size; and 0 would mean no limit.
        share = size / torch.mps.recommended_max_memory()
        torch.mps.set_per_process_memory_fraction(min(1.0, max(1e-6, share)))

    def reset_peak(self) -> None:
        super().reset_peak()
        with contextlib.suppress(AttributeError, RuntimeError):  # no counters before torch 2.14
            torch.accelerator.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        footprint = self._meter.read()
        released = 0
        with contextlib.suppress(AttributeError, RuntimeError):
            released = torch.accelerator.max_memory_reserved() - torch.accelerator.memory_reserved()
        now = max(footprint.current, torch.mps.driver_allocated_memory())
        return max(footprint.peak, now + released)

    def held_bytes(self) -> int:
        return torch.mps.current_allocated_memory()

    def empty_cache(self) -> None:
        torch.mps.empty_cache()
        super().empty_cache()
