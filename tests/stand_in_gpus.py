"""Stand-ins for GPUs, which CI lacks. They replace torch's device functions and follow their
documented behaviour; replacing a name that the installed torch lacks is an error."""

import contextlib
import warnings
from types import SimpleNamespace

import torch

GIB = 2**30
CONTEXT = 400 * 2**20
HELD_BY_OTHERS = 2 * GIB


class StandInGpu:
    """A caching allocator on a 16 GiB GPU, part of which another process holds."""

    total = 16 * GIB

    def __init__(self, out_of_memory):
        self.out_of_memory = out_of_memory
        self.reserved = self.peak = self.context = self.waits = 0
        self.limit = self.total
        self.sync_mode = "default"

    def allocate(self, size):
        """Allocates and frees again, so the cache keeps the memory."""
        if size > self.limit:
            raise self.out_of_memory
        self.reserved = max(self.reserved, size)
        self.peak = max(self.peak, self.reserved)

    def used(self, index=0):
        return HELD_BY_OTHERS + self.context + self.reserved

    def mem_get_info(self, index=0):
        self.context = self.context or CONTEXT
        return self.total - self.used(), self.total

    def set_fraction(self, fraction):
        if not isinstance(fraction, float):
            raise TypeError("Invalid type for fraction argument, must be `float`")
        if not 0 <= fraction <= 1:
            raise ValueError("Invalid fraction value")
        self.limit = fraction * self.total

    def set_mps_fraction(self, fraction):
        self.set_fraction(fraction)
        self.limit = self.limit or float("inf")

    def synchronize(self):
        self.waits += 1

    def read_a_value(self, vendor="CUDA"):
        if self.sync_mode == "warn":
            warnings.warn(f"called a synchronizing {vendor} operation", stacklevel=2)

    def allocator_functions(self):
        return {
            "max_memory_reserved": lambda: self.peak,
            "memory_reserved": lambda: self.reserved,
            "reset_peak_memory_stats": lambda: setattr(self, "peak", self.reserved),
        }

    def common_functions(self):
        return {
            "synchronize": self.synchronize,
            "empty_cache": lambda: setattr(self, "reserved", 0),
        }


class StandInHeaps(StandInGpu):
    """MPS's allocator, once a 16 MiB tensor has made it reserve a heap of 1 GiB."""

    def allocate(self, size):
        if size > min(GIB - 16 * 2**20, self.limit):
            super().allocate(size)


def _replace(monkeypatch, module, functions):
    for name, function in functions.items():
        monkeypatch.setattr(module, name, function)


def install(monkeypatch, kind, **properties):
    """Make torch see one GPU of `kind`, and none of any other."""
    for module in (torch.cuda, torch.xpu, torch.backends.mps):
        monkeypatch.setattr(module, "is_available", lambda: False)
    if kind == "mps":
        return _install_mps(monkeypatch, **properties)
    vendor = {"cuda": "CUDA", "rocm": "HIP", "xpu": "XPU"}[kind]
    card = StandInGpu(torch.OutOfMemoryError(f"{vendor} out of memory. Tried to allocate"))
    defaults = {"name": "Stand-in", "total_memory": card.total, "uuid": "0-1", "major": 9}
    defaults |= {"gcnArchName": "gfx942:sramecc+", "has_fp64": True, "driver_version": "1.3"}
    functions = {
        **card.allocator_functions(),
        **card.common_functions(),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_properties": lambda index: SimpleNamespace(**defaults | properties),
        "mem_get_info": card.mem_get_info,
        "device_memory_used": card.used,
        "memory_allocated": lambda: 0,
        "set_per_process_memory_fraction": card.set_fraction,
    }
    if kind == "xpu":
        functions["device"] = lambda index: contextlib.nullcontext()
        functions["is_bf16_supported"] = lambda including_emulation=True: including_emulation
        functions["is_tf32_supported"] = lambda: False
    else:
        functions["set_sync_debug_mode"] = lambda mode: setattr(card, "sync_mode", mode)
        monkeypatch.setattr(torch.version, "hip", "7.0" if kind == "rocm" else None)
    _replace(monkeypatch, torch.xpu if kind == "xpu" else torch.cuda, functions)
    return card


def _install_mps(monkeypatch, macos=15):
    card = StandInHeaps(RuntimeError("MPS backend out of memory (MPS allocated: 1 GiB)"))
    backend = {
        "is_available": lambda: True,
        "get_name": lambda: "Stand-in",
        "is_macos_or_newer": lambda major, minor: macos >= major,
    }
    functions = {
        **card.common_functions(),
        "recommended_max_memory": lambda: card.total,
        "set_per_process_memory_fraction": card.set_mps_fraction,
        "current_allocated_memory": lambda: 0,
        # Metal's buffers are part of the process's footprint.
        "driver_allocated_memory": lambda: 4 * GIB + card.reserved,
    }
    _replace(monkeypatch, torch.backends.mps, backend)
    _replace(monkeypatch, torch.mps, functions)
    _replace(monkeypatch, torch.accelerator, card.allocator_functions())
    return card
