"""MindSpore's devices. It keeps a process on one of them."""

from __future__ import annotations

import contextlib
import io
from dataclasses import replace
from typing import Any, ClassVar

import mindspore as ms

from batchfit_probe.devices import gpu_driver
from batchfit_probe.devices.host_device import HostCpu
from batchfit_probe.interfaces import Device
from batchfit_probe.protocol.messages import DeviceInfo

# `hal` held these calls up to MindSpore 2.4.
_RUNTIME: Any = ms.runtime if hasattr(ms, "set_device") else ms.hal


def _select(target: str) -> None:
    ms.set_device(target) if hasattr(ms, "set_device") else ms.set_context(device_target=target)


def work_around_numpy_2() -> None:
    """Under NumPy 2, MindSpore 2.10's first call with a scalar fails, and later ones work."""
    with contextlib.suppress(SystemError), contextlib.redirect_stderr(io.StringIO()):
        ms.Tensor([0.0]).reshape(-1, 1)


class Cpu(HostCpu):
    """The processor."""

    def __init__(self) -> None:
        super().__init__()
        _select("CPU")

    @classmethod
    def dtypes(cls) -> dict[str, str]:
        return {"fp32": "native", "fp16": "emulated"}

    def synchronize(self) -> None:
        """It queues operations even on the CPU, where `runtime.synchronize` is not supported."""
        ms.hal.synchronize()


class Gpu(Device):
    """Memory is the peak in use within its pool, plus the context. The pool's own size says
    little: it grows by 2 GB at a time, and on a GPU never shrinks."""

    kind = "cuda"
    target: ClassVar[str] = "GPU"
    halves: ClassVar[tuple[str, ...]] = ("fp16",)

    def __init__(self) -> None:
        _select(self.target)
        self._context = self._open()
        self.info = self.describe(0)

    def _open(self) -> int:
        """Returns the size of the context."""
        free, total = gpu_driver.Gpu(self.kind, 0).memory()
        return min(total - free, gpu_driver.LARGEST_CONTEXT)

    @classmethod
    def count(cls) -> int:
        return int(ms.hal.device_count(cls.target)) if ms.hal.is_available(cls.target) else 0

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        gpu = ms.hal.get_device_properties(index, cls.target)
        dtypes = dict.fromkeys(("fp32", *cls.halves), "native")
        size = gpu.total_memory or None
        info = DeviceInfo(f"{cls.kind}:{index}", cls.kind, gpu.name, size, None, dtypes)
        if cls.kind == "ascend":
            return replace(info, takes_cap=False)
        return gpu_driver.with_memory(replace(info, is_capped_once=True))

    def synchronize(self) -> None:
        _RUNTIME.synchronize()

    def set_cap(self, size: int) -> None:
        """It takes one cap, before its first tensor; otherwise the measured peak judges alone."""
        text = f"{max(0.001, (size - self._context) / 2**30):.3f}GB"
        with contextlib.suppress(RuntimeError):
            if hasattr(_RUNTIME, "set_memory"):
                _RUNTIME.set_memory(max_size=text)
            else:
                ms.set_context(max_device_memory=text)

    def reset_peak(self) -> None:
        _RUNTIME.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return self._context + int(_RUNTIME.max_memory_allocated())

    def held_bytes(self) -> int:
        return int(_RUNTIME.memory_allocated())

    def empty_cache(self) -> None:
        """Only Ascend can."""


class Ascend(Gpu):
    """Huawei's accelerator."""

    kind, target, halves = "ascend", "Ascend", ("fp16", "bf16")

    def _open(self) -> int:
        """It gives its size only once it has computed, and then it is too late for a cap."""
        ms.ops.ones(1).asnumpy()
        return 0

    def empty_cache(self) -> None:
        _RUNTIME.empty_cache()
