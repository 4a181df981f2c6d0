"""The GPUs behind `torch.cuda`."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import torch

from batchfit_probe.backends.pytorch.devices.discrete import DiscreteGpu

_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[3]}/")
# These read back whether an attention mask is all ones, which no user can change.
_MASK_CHECKS = ("transformers/masking_utils.py", "transformers/modeling_attn_mask_utils.py")


class Cuda(DiscreteGpu):
    """NVIDIA's GPU."""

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
        # The same rule as is_bf16_supported and is_tf32_supported, which see only the current GPU.
        if torch.cuda.get_device_properties(index).major >= 8:
            dtypes.update(bf16="native", tf32="native")
        return dtypes

    @classmethod
    def driver(cls, index: int) -> str | None:
        return f"CUDA {torch.version.cuda}"

    def _searches_kernels(self) -> bool:
        return bool(torch.backends.cudnn.benchmark)

    @contextlib.contextmanager
    def hidden_synchronizations(self) -> Iterator[list[str]]:
        lines: list[str] = []

        def note(message: Warning | str, _: object, file: str, *details: object) -> None:
            is_wait = re.search("called a synchronizing (CUDA|HIP) operation", str(message))
            if is_wait and (line := _calling_line(file)) and line not in lines:
                lines.append(line)

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = note  # type: ignore[assignment]
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield lines
            finally:
                torch.cuda.set_sync_debug_mode("default")


class Rocm(Cuda):
    """AMD's GPU, which a ROCm build of torch presents as a CUDA one."""

    kind = "rocm"

    @classmethod
    def dtypes(cls, index: int) -> dict[str, str]:
        # is_bf16_supported is always True on ROCm, so go by the architecture.
        architecture = torch.cuda.get_device_properties(index).gcnArchName
        lacks_bf16 = architecture.startswith(("gfx10", "gfx900", "gfx906"))
        dtypes = {"fp64": "native", "fp32": "native", "fp16": "native"}
        dtypes["bf16"] = "emulated" if lacks_bf16 else "native"
        if architecture.startswith(("gfx94", "gfx95")) and _rocm_obeys_tf32():
            dtypes["tf32"] = "native"
        return dtypes

    @classmethod
    def driver(cls, index: int) -> str | None:
        return f"HIP {torch.version.hip}"


def _rocm_obeys_tf32() -> bool:
    """torch 2.6 ignores the switch, and 2.7 to 2.9 want a variable too."""
    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    is_asked_for = os.environ.get("HIPBLASLT_ALLOW_TF32") == "1"
    return release >= ((2, 7) if is_asked_for else (2, 10))


def _calling_line(warned_in: str) -> str | None:
    """The innermost line outside torch and the probe, from the file of a warning outwards."""
    stack = reversed(traceback.extract_stack())
    for frame in itertools.dropwhile(lambda frame: frame.filename != warned_in, stack):
        if not frame.filename.startswith(_NOT_THE_USERS):
            is_mask_check = frame.filename.endswith(_MASK_CHECKS)
            return None if is_mask_check else f"{frame.filename}:{frame.lineno}"
    return None
