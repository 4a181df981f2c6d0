"""Why a framework does not use a GPU that the machine has, and the line that fixes it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from batchfit._process.gpus import Gpus
from batchfit_probe.protocol.messages import GpuSupport, Runtime

_MASKS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}
_HIDING_ALL = ("", "-1", "none", "nodevfiles")
_PLATFORMS = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel's GPUs", "mps": "Metal"}
# The oldest NVIDIA driver for each major release of CUDA.
_DRIVER_FOR = {11: 450, 12: 525, 13: 580}
_TORCH_INDEX = "https://download.pytorch.org/whl"
# PyTorch's CUDA 13 builds begin at this compute capability, and its CUDA 12.6 builds end at that.
_OLDEST_IN_13, _NEWEST_IN_12 = 75, 90
# The newest Python that tensorflow-metal is built for.
_METAL_PYTHON = (3, 12)


@dataclass(frozen=True)
class Cause:
    """In whole sentences, with the fix."""

    message: str
    # The user's own mask hides them.
    is_deliberate: bool = False
    # Otherwise it holds only if the framework was seen to list none of the GPUs.
    is_certain: bool = True


@dataclass(frozen=True)
class Installation:
    """A framework in one Python, and the variables that it starts with."""

    runtime: Runtime
    support: GpuSupport
    python: str
    variables: Mapping[str, str]

    @property
    def name(self) -> str:
        return f"{self.runtime.framework} {self.runtime.framework_version}"

    def why_unused(self, gpus: Gpus, listed: Sequence[str] = ()) -> Cause | None:
        """`listed` names those of the GPUs that the framework lists. None if it can use all."""
        if listed:
            is_masked = len(listed) < len(gpus.names) and (mask := self._mask(gpus))
            hidden = Cause(f"{mask} hides the others.", True) if is_masked else None
            return self._without_kernels(gpus, listed) or hidden
        if hidden := self._hidden(gpus):
            return hidden
        message = gpus.fault or self._wrong_build(gpus) or self._unmet_needs(gpus)
        if message:
            return Cause(message)
        said = f" It says: {self.support.complaint}" if self.support.complaint else ""
        return Cause(f"{self.name} is built for it, but does not find it.{said}", is_certain=False)

    def _mask(self, gpus: Gpus) -> str | None:
        names = (name for name in _MASKS.get(gpus.kind, ()) if name in self.variables)
        return next((f"{name}={shlex.quote(self.variables[name])}" for name in names), None)

    def _hidden(self, gpus: Gpus) -> Cause | None:
        for name in _MASKS.get(gpus.kind, ()):
            value = self.variables.get(name)
            # Level Zero takes an empty mask for none.
            if value is None or (not value and gpus.kind == "xpu"):
                continue
            mask, entries = f"{name}={shlex.quote(value)}", value.replace(" ", "").split(",")
            if entries[0].lower() in _HIDING_ALL:
                return Cause(f"{mask} hides every GPU. Run `unset {name}` to use them.", True)
            is_beyond = entries[0].isdecimal() and int(entries[0]) >= len(gpus.names)
            if not gpus.fault and (is_beyond or len(set(entries)) < len(entries)):
                rule = f"numbers run from 0 to {len(gpus.names) - 1}, and none may repeat"
                return Cause(f"{mask} shows no GPU: {rule}. Correct it, or run `unset {name}`.")
        return None

    def _wrong_build(self, gpus: Gpus) -> str | None:
        kinds = {"mps" if kind == "metal" else kind for kind in self.support.kinds}
        if gpus.kind == "mps" and self.support.machine != "arm64":
            fix = "Install an arm64 Python, and make the environment again with it."
            return f"This Python is for Intel Macs, and runs under Rosetta. {fix}"
        if gpus.kind in kinds:
            return None
        cause = f"This build of {self.name} has no support for {_PLATFORMS[gpus.kind]}."
        return f"{cause} {self._right_build(gpus)}"

    def _right_build(self, gpus: Gpus) -> str:
        match self.runtime.framework, gpus.kind:
            case "torch", "cuda":
                return self._torch_for_nvidia(gpus)
            case "torch", kind:
                return self._reinstall_torch({"rocm": "rocm7.2", "xpu": "xpu"}.get(kind))
            case "tensorflow", "cuda":
                return self._tensorflow_with_cuda()
            case "tensorflow", "rocm":
                return "Install AMD's tensorflow-rocm for your release of ROCm in its place."
            case "tensorflow", "mps":
                return self._tensorflow_with_metal()
            case "tvm", "cuda":
                return f'Run `{self._pip} "apache-tvm[cuda]"`, or build TVM with USE_CUDA.'
            case "tvm", "rocm" | "mps":
                return f"Build TVM with USE_{_PLATFORMS[gpus.kind].upper()}."
        return "Use PyTorch for this GPU."

    def _unmet_needs(self, gpus: Gpus) -> str | None:
        if gpus.kind != "cuda" or not self.support.cuda:
            return None
        major, framework = int(self.support.cuda.partition(".")[0]), self.runtime.framework
        if gpus.cuda and gpus.cuda < major:
            needed = f"driver {_DRIVER_FOR[major]}" if major in _DRIVER_FOR else "a newer driver"
            cause = f"{self.name} is built for CUDA {major}, which needs {needed}"
            fix = self._torch_for_nvidia(gpus) if framework == "torch" else "Upgrade the driver."
            return f"{cause}; this one is {gpus.driver}. {fix}"
        if missing := ", ".join(self.support.missing_libraries):
            fix = f"Install CUDA {self.support.cuda} with its cuDNN, on LD_LIBRARY_PATH."
            fix = self._tensorflow_with_cuda() if framework == "tensorflow" else fix
            return f"{self.name} cannot find {missing}. {fix}"
        return None

    def _without_kernels(self, gpus: Gpus, listed: Sequence[str]) -> Cause | None:
        built = re.findall(r"(sm|compute)_(\d+)", " ".join(self.support.architectures))
        for name in listed if built else ():
            # Machine code runs within its major version, and PTX on anything newer.
            if (own := gpus.capabilities.get(name)) and not any(
                int(number) <= own and (form == "compute" or int(number) // 10 == own // 10)
                for form, number in built
            ):
                cause = f"{self.name} has no kernels for the {name} (compute capability {own / 10})"
                return Cause(f"{cause}. {self._torch_for_nvidia(gpus, own)}")
        return None

    def _torch_for_nvidia(self, gpus: Gpus, capability: int | None = None) -> str:
        capability = capability or max(gpus.capabilities.values(), default=_OLDEST_IN_13)
        takes_13 = capability >= _OLDEST_IN_13
        if takes_13 and (gpus.cuda or 13) >= 13:
            return self._reinstall_torch("cu130")
        if capability <= _NEWEST_IN_12 and (gpus.cuda or 12) >= 12:
            return self._reinstall_torch("cu126")
        major, index = (13, "cu130") if takes_13 else (12, "cu126")
        upgrade = f"Upgrade the driver to {_DRIVER_FOR[major]} or later."
        is_built = (self.support.cuda or "").startswith(f"{major}.")
        return upgrade if is_built else f"{upgrade} {self._reinstall_torch(index)}"

    def _reinstall_torch(self, index: str | None) -> str:
        source = f" --index-url {_TORCH_INDEX}/{index}" if index else ""
        return f"Run `{self._pip} --force-reinstall torch torchvision{source}`."

    def _tensorflow_with_cuda(self) -> str:
        if self.support.has_torch:
            # Each brings a cuDNN of its own, into the same folder.
            return _apart(shlex.quote(self.python), '"tensorflow[and-cuda]"', "Beside torch")
        return f'Run `{self._pip} "tensorflow[and-cuda]=={self.runtime.framework_version}"`.'

    def _tensorflow_with_metal(self) -> str:
        pair = '"tensorflow==2.19.*" "tensorflow-metal==1.2.*"'
        if tuple(map(int, self.runtime.python_version.split(".")[:2])) > _METAL_PYTHON:
            return _apart("python3.12", pair, "Since tensorflow-metal needs Python 3.12 or older")
        return f"Run `{self._pip} {pair}`."

    @property
    def _pip(self) -> str:
        return f"{shlex.quote(self.python)} -m pip install"


def _apart(python: str, packages: str, reason: str) -> str:
    make = f"{python} -m venv .venv-tf && .venv-tf/bin/pip install {packages}"
    return f"{reason}, give it its own environment: run `{make}`, and pass --interpreter .venv-tf."


def are_of(gpus: Gpus, device_kind: str) -> bool:
    return gpus.kind == ("mps" if device_kind == "metal" else device_kind)


def named(gpus: Gpus) -> str:
    counts = {name: gpus.names.count(name) for name in gpus.names}
    return ", ".join(f"{count} x {name}" if count > 1 else name for name, count in counts.items())
