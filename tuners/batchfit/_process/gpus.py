"""The GPUs that the machine itself shows, whatever any framework makes of them."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from batchfit._descriptor.names import MASKS
from batchfit._units import GIB

PCI_DEVICES = Path("/sys/bus/pci/devices")
AMD_DRIVER = Path("/dev/kfd")
_VENDORS = {"0x10de": ("cuda", "NVIDIA"), "0x1002": ("rocm", "AMD"), "0x8086": ("xpu", "Intel")}
_DISPLAY_OR_ACCELERATOR = ("0x03", "0x12")
# With less memory of its own, an AMD GPU is a part of the processor.
_SMALLEST_GPU = 3 * GIB


@dataclass(frozen=True)
class Gpus:
    """One vendor's GPUs. `kind` is a device kind; Apple's is `mps`."""

    kind: str
    names: list[str]
    driver: str | None = None
    # Why no framework can reach them.
    fault: str | None = None
    # NVIDIA only: the newest major release of CUDA that the driver runs, and by a GPU's name its
    # compute capability, as 86 for 8.6.
    cuda: int | None = None
    capabilities: dict[str, int] = field(default_factory=dict)


def gpus_on_machine() -> list[Gpus]:
    if platform.system() == "Darwin":
        return [Gpus("mps", ["Apple GPU"])] if _is_apple_silicon() else []
    on_bus = _on_the_bus()
    found = [_nvidia(on_bus.get("cuda", []))]
    if names := on_bus.get("rocm"):
        found.append(Gpus("rocm", names, fault=_amd_fault()))
    found.append(Gpus("xpu", on_bus.get("xpu", [])))
    return [gpus for gpus in found if gpus.names]


def _nvidia(on_bus: list[str]) -> Gpus:
    """A driver that works shows only the GPUs that this process was given."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        names, capabilities = [], {}
        for index in range(nvml.nvmlDeviceGetCount()):
            with contextlib.suppress(nvml.NVMLError):  # another job's, under Slurm
                gpu = nvml.nvmlDeviceGetHandleByIndex(index)
                names.append(nvml.nvmlDeviceGetName(gpu))
                major, minor = nvml.nvmlDeviceGetCudaComputeCapability(gpu)
                capabilities[names[-1]] = 10 * major + minor
        driver, cuda = nvml.nvmlSystemGetDriverVersion(), nvml.nvmlSystemGetCudaDriverVersion()
    except nvml.NVMLError as error:
        fix = (
            "Install it, or reboot if it was just updated; "
            "start a container with `docker run --gpus all`."
        )
        return Gpus("cuda", on_bus, fault=f"NVIDIA's driver does not answer ({error}). {fix}")
    return Gpus("cuda", names, driver, cuda=cuda // 1000, capabilities=capabilities)


def _amd_fault() -> str | None:
    if not AMD_DRIVER.exists():
        fix = "start a container with `--device /dev/kfd --device /dev/dri`"
        return f"There is no {AMD_DRIVER}. Install the amdgpu driver, or {fix}."
    if not os.access(AMD_DRIVER, os.R_OK | os.W_OK):
        fix = "Run `sudo usermod -aG render,video $USER`, and log in again."
        return f"You may not open {AMD_DRIVER}. {fix}"
    return None


def _on_the_bus() -> dict[str, list[str]]:
    """By kind, without the GPUs that are built into a processor."""
    found: dict[str, list[str]] = {}
    for folder in sorted(PCI_DEVICES.glob("*")):
        kind, vendor = _VENDORS.get(_read(folder / "vendor"), (None, None))
        if not kind or not _read(folder / "class").startswith(_DISPLAY_OR_ACCELERATOR):
            continue
        is_small = (
            kind == "rocm" and int(_read(folder / "mem_info_vram_total") or 0) < _SMALLEST_GPU
        )
        is_built_in = kind == "xpu" and folder.name.split(":")[1] == "00"
        if not (is_small or is_built_in):
            name = _read(folder / "product_name") or f"{vendor} GPU at {folder.name}"
            found.setdefault(kind, []).append(name)
    return found


def _read(file: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return file.read_text().strip()
    return ""


def _is_apple_silicon() -> bool:
    """Under Rosetta, Python takes the machine for an Intel one."""
    if platform.machine() == "arm64":
        return True
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["/usr/sbin/sysctl", "-in", "hw.optional.arm64"]
        return subprocess.check_output(command, text=True, timeout=5).strip() == "1"
    return False


def visible_gpus(kind: str) -> int:
    """Within this process's mask. For `auto` and `gpu`, of the kind that there are most of."""
    if kind not in MASKS:
        return max(map(visible_gpus, MASKS)) if kind in ("auto", "gpu") else 0
    if mask := os.environ.get(MASKS[kind]):
        return len(mask.split(","))
    return sum(len(gpus.names) for gpus in gpus_on_machine() if gpus.kind == kind)
