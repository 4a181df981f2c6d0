"""A GPU's memory and address from its vendor's driver, for frameworks that do not report them."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from batchfit_probe.protocol.messages import DeviceInfo

# Without a system counter, memory in use at the start counts as ours up to this much.
LARGEST_CONTEXT = 2**30
_LIBRARIES = {
    "cuda": ("libcuda.so.1",),
    "rocm": ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"),
}


class Memory(NamedTuple):
    """A GPU's memory, in bytes."""

    free: int
    total: int


class Gpu:
    """A visible GPU, numbered as the frameworks number it. Raises OSError if it cannot be had."""

    def __init__(self, kind: str, index: int) -> None:
        self._is_cuda, self._index = kind == "cuda", index
        self._library = _load(kind)
        self._handle = ctypes.c_int()
        self._call("Init", 0)
        self._call("DeviceGet", ctypes.pointer(self._handle), index)

    def bus_id(self) -> str:
        text = ctypes.create_string_buffer(32)
        self._call("DeviceGetPCIBusId", text, len(text), self._handle)
        return text.value.decode().lower()

    def identity(self) -> str:
        """The same under any mask. The slices of one NVIDIA GPU share an address."""
        if not self._is_cuda:
            return self.bus_id()
        uuid = ctypes.create_string_buffer(16)
        self._call("DeviceGetUuid_v2", uuid, self._handle)
        return uuid.raw.hex()

    def driver(self) -> str:
        number = ctypes.c_int()
        self._call("DriverGetVersion", ctypes.pointer(number))
        if self._is_cuda:
            return f"CUDA {number.value // 1000}.{number.value % 1000 // 10}"
        return f"HIP {number.value // 10**7}.{number.value // 10**5 % 100}"

    def memory(self) -> Memory:
        """The first call makes the context that the framework will then share."""
        if self._is_cuda:
            context = ctypes.c_void_p()
            self._call("DevicePrimaryCtxRetain", ctypes.pointer(context), self._handle)
            self._call("CtxSetCurrent", context)
        else:
            self._call("SetDevice", self._index)
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        name = "MemGetInfo_v2" if self._is_cuda else "MemGetInfo"
        self._call(name, ctypes.pointer(free), ctypes.pointer(total))
        return Memory(free.value, total.value)

    def _call(self, name: str, *arguments: Any) -> None:
        name = ("cu" if self._is_cuda else "hip") + name
        if status := getattr(self._library, name)(*arguments):
            raise OSError(f"{name} failed with status {status}")


def with_memory(info: DeviceInfo) -> DeviceInfo:
    """Free memory counts our own context, which asking creates, as free."""
    with contextlib.suppress(OSError):  # full, or in another process's exclusive use
        gpu = Gpu(info.kind, int(info.id.partition(":")[2]))
        info = replace(info, bus_id=gpu.bus_id(), driver=gpu.driver())
        free, total = gpu.memory()
        free += min(total - free, LARGEST_CONTEXT)
        return replace(info, total_memory_bytes=total, free_memory_bytes=free)
    return info


def missing_libraries(names: Iterable[str]) -> list[str]:
    """Those that neither NVIDIA's wheels nor the system have."""

    def is_found(name: str) -> bool:
        if any(any(Path(folder).glob(f"nvidia/*/lib/{name}")) for folder in sys.path):
            return True
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(name))
        return False

    return [name for name in names if not is_found(name)]


def _load(kind: str) -> Any:
    *others, last = _LIBRARIES[kind]
    for name in others:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return ctypes.CDLL(last)
