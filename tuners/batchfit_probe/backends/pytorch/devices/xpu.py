"""The GPUs behind `torch.xpu`."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from batchfit_probe.backends.pytorch.devices.discrete import DiscreteGpu


class Xpu(DiscreteGpu):
    """Intel's GPU."""

    kind = torch_type = "xpu"
    api: ClassVar[Any] = torch.xpu

    @classmethod
    def count(cls) -> int:
        return torch.xpu.device_count() if torch.xpu.is_available() else 0

    @classmethod
    def dtypes(cls, index: int) -> dict[str, str]:
        dtypes = {"fp32": "native", "fp16": "native", "bf16": "unknown"}
        if torch.xpu.get_device_properties(index).has_fp64:
            dtypes["fp64"] = "native"
        # Both queries see only the current GPU, and came with the same release.
        if hasattr(torch.xpu, "is_tf32_supported"):
            with torch.xpu.device(index):
                native = torch.xpu.is_bf16_supported(including_emulation=False)
                dtypes["bf16"] = "native" if native else "emulated"
                if torch.xpu.is_tf32_supported():
                    dtypes["tf32"] = "native"
        return dtypes

    @classmethod
    def driver(cls, index: int) -> str | None:
        return str(torch.xpu.get_device_properties(index).driver_version)
