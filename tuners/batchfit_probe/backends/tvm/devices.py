"""TVM's devices."""

from __future__ import annotations

from dataclasses import replace

import tvm

from batchfit_probe.devices import gpu_driver
from batchfit_probe.devices.host_device import HostCpu, HostDevice
from batchfit_probe.protocol.messages import DeviceInfo


class Cpu(HostCpu):
    """The processor, through LLVM."""

    @classmethod
    def dtypes(cls) -> dict[str, str]:
        return {"fp32": "native", "fp16": super().dtypes()["fp16"]}

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        return replace(super().describe(index), not_automatic=("fp16-true",))


class Metal(Cpu):
    """Apple silicon's GPU, whose buffers are part of the process."""

    kind = "metal"

    @classmethod
    def count(cls) -> int:
        return int(tvm.runtime.enabled(cls.kind) and tvm.device(cls.kind).exist)

    def synchronize(self) -> None:
        tvm.device(self.kind).sync()


class Cuda(HostDevice):
    """TVM has no peak counter and no cap. Its pool never shrinks, so the driver's count serves."""

    kind = "cuda"

    def __init__(self) -> None:
        self.info, self._gpu = self.describe(0), gpu_driver.Gpu(self.kind, 0)
        self._peak = 0

    @classmethod
    def count(cls) -> int:
        is_built = tvm.runtime.enabled(cls.kind)
        return next(
            index for index in range(99) if not (is_built and tvm.device(cls.kind, index).exist)
        )

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        name, dtypes = tvm.device(cls.kind, index).device_name, {"fp32": "native", "fp16": "native"}
        info = DeviceInfo(
            f"{cls.kind}:{index}", cls.kind, name, None, None, dtypes, takes_cap=False
        )
        return replace(gpu_driver.with_memory(info), not_automatic=("fp16-true",))

    def synchronize(self) -> None:
        tvm.device(self.kind).sync()

    def reset_peak(self) -> None:
        """What a trial leaves in the pool makes the tuner start a new probe."""
        self._peak = 0

    def peak_bytes(self) -> int:
        self._peak = max(self._peak, self.held_bytes())
        return self._peak

    def held_bytes(self) -> int:
        return (self.info.free_memory_bytes or 0) - self._gpu.memory().free


class Rocm(Cuda):
    """AMD's GPU, measured as NVIDIA's is."""

    kind = "rocm"
