"""Which GPU a request means, by a name that every process on the machine agrees on."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import batchfit_probe
from batchfit._process.pinning import gpu_on_machine, probe_environment

# What each vendor's runtime opens. WSL has one file for both.
DRIVER_FILES = {"cuda": ("/dev/nvidiactl", "/dev/dxg"), "rocm": ("/dev/kfd", "/dev/dxg")}
_ASK = (
    "import sys; sys.path.append(sys.argv[1]); from batchfit_probe.devices.gpu_driver import Gpu;"
    "print(Gpu(sys.argv[2], 0).identity())"
)
_SECONDS = 30


def gpu_identity(device: str) -> str:
    """A number will not do where it can be helped: Slurm and containers show each job its own GPU
    as number 0."""
    kind, _, number = device.partition(":")
    for vendor, files in DRIVER_FILES.items():
        if kind in (vendor, "auto", "gpu") and any(Path(file).exists() for file in files):
            environment = probe_environment(os.environ, f"{vendor}:{number or 0}")
            if identity := _from_driver(vendor, frozenset(environment.items())):
                return identity
    return gpu_on_machine(device)


@functools.lru_cache(maxsize=16)
def _from_driver(kind: str, environment: frozenset[tuple[str, str]]) -> str | None:
    """In another process, since the caller's forks could not use a driver that we had started. It
    makes no context, so a job that is running on the GPU notices nothing."""
    command = [sys.executable, "-IS", "-c", _ASK, str(Path(batchfit_probe.__file__).parents[1])]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [*command, kind],
            env=dict(environment),
            capture_output=True,
            text=True,
            timeout=_SECONDS,
            check=True,
        ).stdout.strip()
    return None
