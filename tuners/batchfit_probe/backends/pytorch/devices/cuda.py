"""The cards behind `torch.cuda`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import torch

from batchfit_probe.backends.pytorch.devices.discrete import DiscreteGpu


class Cuda(DiscreteGpu):
    """NVIDIA's card."""

    kind = "cuda"
    torch_type = "cuda"
    api: ClassVar[Any] = torch.cuda

    @classmethod
    def count(cls) -> int:
        build = "rocm" if torch.version.hip else "cuda"
        return torch.cuda.device_count() if build == cls.kind and torch.cuda.is_available() else 0

    @classmethod
    def dtypes(cls, index: int) -> dict[str, str]:
        dtypes = {"fp64": "native", "fp32": "native", "fp16": "native", "bf16": "emulated"}
        # The same rule as is_bf16_supported and is_tf32_supported, which see only the current card.
        if torch.cuda.get_device_properties(index).major >= 8:
            dtypes.update(bf16="native", tf32="native")
        return dtypes

    @classmethod
    def driver(cls, index: int) -> str | None:
        return f"CUDA {torch.version.cuda}"

    @contextlib.contextmanager
    def hidden_synchronizations(self) -> Iterator[list[str]]:
        lines: list[str] = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield lines
            finally:
                torch.cuda.set_sync_debug_mode("default")
        found = [w for w in caught if "called a synchronizing CUDA operation" in str(w.message)]
        lines += dict.fromkeys(f"{w.filename}:{w.lineno}" for w in found)


class Rocm(Cuda):
    """AMD's card, which a ROCm build of torch presents as a CUDA one."""

    kind = "rocm"

    @classmethod
    def dtypes(cls, index: int) -> dict[str, str]:
        # is_bf16_supported is always True on ROCm, so go by the architecture.
        architecture = torch.cuda.get_device_properties(index).gcnArchName
        lacks_bf16 = architecture.startswith(("gfx10", "gfx900", "gfx906"))
        dtypes = {"fp64": "native", "fp32": "native", "fp16": "native"}
        dtypes["bf16"] = "emulated" if lacks_bf16 else "native"
        if architecture.startswith(("gfx94", "gfx95")):
            dtypes["tf32"] = "native"
        return dtypes

    @classmethod
    def driver(cls, index: int) -> str | None:
        return f"HIP {torch.version.hip}"
