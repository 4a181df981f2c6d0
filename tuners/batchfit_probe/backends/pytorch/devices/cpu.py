"""PyTorch on the CPU."""

from __future__ import annotations

import torch

from batchfit_probe.backends.pytorch.devices.base import TorchDevice
from batchfit_probe.devices.host_device import HostCpu

_NATIVE_FLAGS = {
    "bf16": ("avx512_bf16", "amx_bf16", "bf16"),
    "fp16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}


class Cpu(HostCpu, TorchDevice):
    """The processor, with the dtypes that torch finds hardware for."""

    torch_type = "cpu"

    @classmethod
    def dtypes(cls) -> dict[str, str]:
        dtypes = super().dtypes()
        # Unlike /proc, this also knows a Mac's.
        if hasattr(torch.cpu, "get_capabilities"):
            flags = torch.cpu.get_capabilities()
            for dtype, names in _NATIVE_FLAGS.items():
                dtypes[dtype] = "native" if any(map(flags.get, names)) else "emulated"
        return dtypes
