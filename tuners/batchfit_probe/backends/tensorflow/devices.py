"""TensorFlow's devices. Every vendor's device is a `GPU` to it."""

from __future__ import annotations

import contextlib
import platform
import re
import subprocess
from dataclasses import replace
from typing import Any, ClassVar

import tensorflow as tf

from batchfit_probe.backends.tensorflow.pool import Pool
from batchfit_probe.devices import gpu_driver
from batchfit_probe.devices.host_device import (
    HostCpu,
    HostDevice,
    host_memory_bytes,
    processor_name,
)
from batchfit_probe.interfaces import Device
from batchfit_probe.protocol.messages import DeviceInfo

_MIB = 2**20
# Left outside TensorFlow's pool, for the kernels and library handles that load later.
_OUTSIDE_THE_POOL = 1024 * _MIB


class TensorFlowDevice(Device):
    """`name` is its name in `tf.device`."""

    name: ClassVar[str] = "GPU:0"
    has_xla: ClassVar[bool] = True

    def synchronize(self) -> None:
        tf.test.experimental.sync_devices()


def _cards(kind: str) -> list[dict[str, Any]]:
    build = "rocm" if tf.sysconfig.get_build_info().get("is_rocm_build") else "cuda"
    found = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return [c for c in found if kind == ("metal" if c.get("device_name") == "METAL" else build)]


class Cpu(HostCpu, TensorFlowDevice):
    """The processor, with every GPU hidden."""

    name = "CPU:0"

    def __init__(self) -> None:
        super().__init__()
        with contextlib.suppress(RuntimeError):  # too late if a tensor exists
            tf.config.set_visible_devices([], "GPU")


class Cuda(TensorFlowDevice):
    """Memory is the peak in use within TensorFlow's pool, plus what the process holds outside it.
    The pool has a fixed size from the first tensor on, so only an earlier cap reaches it."""

    kind = "cuda"

    def __init__(self) -> None:
        self.info = self.describe(0)
        self._gpu = gpu_driver.Gpu(self.kind, 0)
        self._free_at_start, total = self._gpu.memory()
        self._context = min(total - self._free_at_start, gpu_driver.LARGEST_CONTEXT)
        self._pool = Pool()
        self.set_cap(total)

    @classmethod
    def count(cls) -> int:
        return len(_cards(cls.kind))

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        details = _cards(cls.kind)[index]
        name = details.get("device_name", "GPU")
        info = DeviceInfo(f"{cls.kind}:{index}", cls.kind, name, None, None, cls._dtypes(details))
        info = gpu_driver.with_memory(info)
        # TensorFlow's default is TF32 everywhere already.
        return replace(info, not_automatic=("tf32",), is_capped_once=True)

    @classmethod
    def _dtypes(cls, details: dict[str, Any]) -> dict[str, str]:
        dtypes = {"fp64": "native", "fp32": "native", "fp16": "native", "bf16": "emulated"}
        if details.get("compute_capability", (0, 0)) >= (8, 0):
            dtypes.update(bf16="native", tf32="native")
        return dtypes

    def set_cap(self, size: int) -> None:
        self._pool.limit(min(size - self._context, self._free_at_start - _OUTSIDE_THE_POOL))

    def reset_peak(self) -> None:
        tf.config.experimental.reset_memory_stats(self.name)

    def peak_bytes(self) -> int:
        in_pool = tf.config.experimental.get_memory_info(self.name)["peak"]
        outside = self._free_at_start - self._gpu.memory().free - self._pool.size
        return int(in_pool + self._context + max(0, outside))

    def held_bytes(self) -> int:
        return int(tf.config.experimental.get_memory_info(self.name)["current"])

    def empty_cache(self) -> None:
        """The pool never shrinks, and only its use is counted."""

    def _searches_kernels(self) -> bool:
        return True


class Rocm(Cuda):
    """AMD's GPU, measured as NVIDIA's is."""

    kind = "rocm"

    @classmethod
    def _dtypes(cls, details: dict[str, Any]) -> dict[str, str]:
        # TensorFlow does not give the architecture.
        return {"fp64": "native", "fp32": "native", "fp16": "native", "bf16": "unknown"}


class Metal(HostDevice, TensorFlowDevice):
    """The plugin's counters read zero, and it takes no cap. On Apple silicon its buffers are part
    of the process; an AMD GPU's are known only from a counter for the whole system."""

    kind = "metal"
    has_xla = False

    def __init__(self) -> None:
        super().__init__()
        self.info = self.describe(0)
        self._used_at_start = (
            None if self.info.shares_host_memory else _video_memory("inUseVidMemoryBytes")
        )
        self._video_peak = 0

    @classmethod
    def count(cls) -> int:
        return min(1, len(_cards(cls.kind)))

    @classmethod
    def describe(cls, index: int) -> DeviceInfo:
        dtypes = {"fp32": "native", "fp16": "unknown", "bf16": "unknown"}
        if platform.machine() == "arm64":
            return DeviceInfo(
                "metal",
                "metal",
                processor_name(),
                host_memory_bytes(),
                None,
                dtypes,
                shares_host_memory=True,
            )
        free, used = _video_memory("vramFreeBytes"), _video_memory("inUseVidMemoryBytes")
        total = None if free is None or used is None else free + used
        return DeviceInfo(
            "metal", "metal", "Metal GPU (Intel Mac)", total, free, dtypes, takes_cap=False
        )

    def synchronize(self) -> None:
        TensorFlowDevice.synchronize(self)
        # The plugin is not known to wait above; a fetched result follows all earlier work.
        with tf.device(self.name):
            (tf.zeros(1) + 1).numpy()

    def reset_peak(self) -> None:
        super().reset_peak()
        self._video_peak = 0

    def peak_bytes(self) -> int | None:
        if self.info.shares_host_memory:
            return super().peak_bytes()
        used = _video_memory("inUseVidMemoryBytes")
        if used is None or self._used_at_start is None:
            return None
        self._video_peak = max(self._video_peak, used - self._used_at_start)
        return self._video_peak or None


def _video_memory(counter: str) -> int | None:
    command = ["/usr/sbin/ioreg", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(command, text=True, timeout=5)
        # Of a Mac's two GPUs, the discrete one has the larger figure.
        return max(map(int, re.findall(rf'"{counter}"=(\d+)', listing)), default=None)
    return None


KINDS = (Cuda, Rocm, Metal, Cpu)
