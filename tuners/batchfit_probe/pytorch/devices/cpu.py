from __future__ import annotations

import torch

from batchfit_probe.host_device import HostDevice, host_memory_bytes, processor_name
from batchfit_probe.messages import DeviceInfo
from batchfit_probe.pytorch.devices.base import TorchDevice

_NATIVE_FLAGS = {
    "bf16": ("avx512_bf16", "amx_bf16", "bf16"),
    "fp16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}


class Cpu(HostDevice, TorchDevice):
    kind = torch_type = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.info = self.describe(0)

    @classmethod
    def count(cls) -> int:
        return 1

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        dtypes = {"fp64": "native", "fp32": "native", "bf16": "unknown", "fp16": "unknown"}
        if hasattr(torch.cpu, "get_capabilities"):
            flags = torch.cpu.get_capabilities()
            for dtype, names in _NATIVE_FLAGS.items():
                dtypes[dtype] = "native" if any(map(flags.get, names)) else "emulated"
        return DeviceInfo("cpu", "cpu", processor_name(), host_memory_bytes(), None, dtypes, True)
