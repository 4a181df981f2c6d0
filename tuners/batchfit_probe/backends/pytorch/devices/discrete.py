"""What CUDA, ROCm and XPU share: a caching allocator in front of the GPU's own memory."""

from __future__ import annotations

import os
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from batchfit_probe.backends.pytorch.devices.base import TorchDevice
from batchfit_probe.devices.gpu_driver import LARGEST_CONTEXT
from batchfit_probe.devices.process_memory import usage
from batchfit_probe.protocol.messages import DeviceInfo


class DiscreteGpu(TorchDevice):
    """Memory is the allocator's reserve plus what the process holds outside it: the context,
    loaded kernels and library workspaces."""

    api: ClassVar[Any]

    def __init__(self) -> None:
        self._free_at_start, self._total, self._context = self._make_context(self._index)
        self._make_current()
        self._cap: int | None = None
        self.info = self.describe(self._index)
        if not self.info.shares_host_memory:
            self.info = replace(self.info, free_memory_bytes=self._free_at_start + self._context)

    @classmethod
    @abstractmethod
    def dtypes(cls, index: int) -> dict[str, str]: ...

    @classmethod
    @abstractmethod
    def driver(cls, index: int) -> str | None: ...

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        gpu = cls.api.get_device_properties(index)
        try:
            left, _, context = cls._make_context(index)
            free = left + context
        except RuntimeError:  # full, or in another process's exclusive use
            free = None
        # On DGX Spark and Jetson, what the driver calls free leaves the page cache out.
        is_integrated = bool(getattr(gpu, "is_integrated", False))
        return DeviceInfo(
            id=f"{cls.kind}:{index}",
            kind=cls.kind,
            name=gpu.name,
            total_memory_bytes=gpu.total_memory,
            free_memory_bytes=None if is_integrated else free,
            dtypes=cls.dtypes(index),
            shares_host_memory=is_integrated,
            uuid=str(gpu.uuid) if hasattr(gpu, "uuid") else None,
            driver=cls.driver(index),
            bus_id=_bus_id(gpu),
        )

    def synchronize(self) -> None:
        self.api.synchronize()

    def _make_current(self) -> None:
        if self._index:
            self.api.set_device(self._index)

    def _is_busy(self) -> bool:
        return not self.api.current_stream().query()

    def set_cap(self, size: int) -> None:
        self._cap = size
        # The fraction covers the allocator alone. Older XPU builds have none.
        if hasattr(self.api, "set_per_process_memory_fraction"):
            share = (size - self._outside_allocator()) / self._total
            self.api.set_per_process_memory_fraction(min(1.0, max(0.0, share)))

    def reset_peak(self) -> None:
        self.api.reset_peak_memory_stats()
        if self._cap is not None:
            self.set_cap(self._cap)

    def peak_bytes(self) -> int:
        peak = self.api.max_memory_reserved if self.counts_cache else self.api.max_memory_allocated
        return int(peak()) + self._outside_allocator()

    def held_bytes(self) -> int:
        return int(self.api.memory_allocated())

    def empty_cache(self) -> None:
        self.api.empty_cache()

    def _outside_allocator(self) -> int:
        if self.info.shares_host_memory:
            return usage(os.getpid()).current
        taken_since_start = self._free_at_start - self.api.mem_get_info(self._index)[0]
        return int(self._context + max(0, taken_since_start - self.api.memory_reserved()))

    @classmethod
    def _make_context(cls, index: int) -> tuple[int, int, int]:
        """The memory free afterwards, the total, and the context's own size."""
        before = cls._used_by_all_processes(index)
        free, total = cls.api.mem_get_info(index)
        after = cls._used_by_all_processes(index)
        if before is None or after is None or after <= before:
            return free, total, min(total - free, LARGEST_CONTEXT)
        return free, total, after - before

    @classmethod
    def _used_by_all_processes(cls, index: int) -> int | None:
        try:
            return int(cls.api.device_memory_used(index))
        except Exception:  # needs pynvml, amdsmi or pyzes, each with errors of its own
            return None


def _bus_id(gpu: Any) -> str | None:
    if not hasattr(gpu, "pci_bus_id"):
        return None
    return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
