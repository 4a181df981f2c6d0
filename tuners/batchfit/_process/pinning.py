"""The environment that a probe starts in: only its own GPUs visible, and none of our secrets."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from batchfit_probe import registry

_PRIVATE = (
    "BATCHFIT_TOKEN",
    "BATCHFIT_VIEWER_TOKEN",
    "BATCHFIT_DATABASE",
    "PGPASSWORD",
    "PGPASSFILE",
)


def without_secrets(inherited: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in inherited.items() if name not in _PRIVATE}


def probe_environment(
    inherited: Mapping[str, str], device: str | None, gpus: int = 1
) -> dict[str, str]:
    """`device` is `cpu`, `auto` or `KIND[:N]`, and the first of so many `gpus`; None leaves every
    GPU visible."""
    environment = without_secrets(inherited)
    environment["PYTHONUNBUFFERED"] = "1"
    if device is None:
        return environment
    kind, _, number = device.partition(":")
    index = range(int(number or 0), int(number or 0) + gpus)
    any_vendor = kind in ("auto", "gpu")
    if kind == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    if kind == "cuda" or any_vendor:
        environment["CUDA_VISIBLE_DEVICES"] = _narrow(inherited.get("CUDA_VISIBLE_DEVICES"), index)
    if kind == "rocm" or any_vendor:
        # HIP's mask overrides CUDA's, and counts within what ROCR_VISIBLE_DEVICES leaves.
        mask = inherited.get("HIP_VISIBLE_DEVICES", inherited.get("CUDA_VISIBLE_DEVICES"))
        environment["HIP_VISIBLE_DEVICES"] = _narrow(mask, index)
        if kind == "rocm":
            environment["CUDA_VISIBLE_DEVICES"] = environment["HIP_VISIBLE_DEVICES"]
    for own_kind, name in _own_masks().items():
        if kind == own_kind or any_vendor:
            environment[name] = _narrow(inherited.get(name) or None, index)
    return environment


def _own_masks() -> dict[str, str]:
    return {"xpu": "ZE_AFFINITY_MASK", **registry.masks()}


def gpu_on_machine(device: str) -> str:
    """A GPU's number or UUID on the machine, not within this process's mask."""
    masks = {"rocm": "HIP_VISIBLE_DEVICES", **_own_masks()}
    name = masks.get(device.partition(":")[0], "CUDA_VISIBLE_DEVICES")
    return probe_environment(os.environ, device)[name]


def for_interpreter(inherited: Mapping[str, str], interpreter: str) -> dict[str, str]:
    """Without what would make another Python see our installation."""
    ours = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
    environment = {name: value for name, value in inherited.items() if name not in ours}
    entries = filter(None, inherited.get("PYTHONPATH", "").split(os.pathsep))
    if kept := [entry for entry in entries if not _is_ours(Path(entry).resolve())]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    # Compilers and other tools of that environment come first.
    environment["PATH"] = (
        f"{Path(interpreter).parent}{os.pathsep}{inherited.get('PATH', os.defpath)}"
    )
    return environment


def _is_ours(folder: Path) -> bool:
    packages = ("batchfit", "batchfit_cli", "batchfit_client", "batchfit_service")
    is_installed = folder.is_relative_to(Path(sys.prefix).resolve()) and "lib" in folder.parts
    return is_installed or any((folder / name / "__init__.py").is_file() for name in packages)


def _narrow(mask: str | None, index: range) -> str:
    """These entries of an inherited mask; `-1`, which shows nothing, if there is none."""
    if mask is None:
        return ",".join(map(str, index))
    entries: list[str] = []
    for entry in map(str.strip, mask.split(",")):
        if entry in entries:
            return "-1"  # a duplicate hides every GPU
        if not entry or entry.startswith("-"):
            break
        entries.append(entry)
    return ",".join(entries[index.start : index.stop]) or "-1"
