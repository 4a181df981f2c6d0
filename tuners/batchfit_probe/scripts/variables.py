"""The environment variables that a script sets too late for a probe, which has loaded its
framework and opened its GPU before the script's first line."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from batchfit_probe import registry
from batchfit_probe.hooks import on_audit
from batchfit_probe.protocol.messages import Failure

# A framework reads these as it is imported, and those as it first uses its device.
READ_AT_IMPORT = re.compile(
    r"PYTORCH_ENABLE_MPS_FALLBACK|(OMP|MKL|OPENBLAS)_NUM_THREADS|KERAS_BACKEND|"
    r"TF_(ENABLE_ONEDNN_OPTS|USE_LEGACY_KERAS)"
)
_READ_AT_FIRST_USE = re.compile(
    r"PYTORCH_((CUDA_|HIP_)?ALLOC_CONF|MPS_\w+|NO_CUDA_MEMORY_CACHING)|NVIDIA_TF32_OVERRIDE|"
    r"CUDA_(DEVICE_ORDER|LAUNCH_BLOCKING|MODULE_LOADING|DEVICE_MAX_CONNECTIONS)|HSA_\w+|"
    r"TF_(GPU_ALLOCATOR|XLA_FLAGS)"
)
# Those that choose a GPU of each kind.
_MASKS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}


class LateVariables:
    """Ends the start with what a new probe `needs`. Make it just before the script runs."""

    def __init__(self, device_kind: str, fail: Callable[[Failure], NoReturn]) -> None:
        self._masks, self._fail = _MASKS.get(device_kind, ()), fail
        self._at_start = dict(os.environ)
        self._late: dict[str, str] = {}
        self._has_imported = False
        self._is_watching = True
        # How many GPUs the script has asked to see.
        self.visible_gpus: int | None = None
        self._import = builtins.__import__
        builtins.__import__ = self._note_import
        on_audit("os.putenv", self._note_assignment)

    def require_in_time(self) -> None:
        """Call it once the script uses its device, or has failed."""
        was_watching, self._is_watching = self._is_watching, False
        if was_watching and self._late:
            names = ", ".join(self._late)
            message = f"the script sets {names} anew in each start; set that in your shell instead"
            self._fail(Failure("error", message, "script_failed", needs=self._late))

    def _note_import(self, name: str, *args: Any, **keys: Any) -> Any:
        if not self._has_imported and registry.framework_of_package(name.partition(".")[0]):
            self._has_imported = True
            if builtins.__import__ == self._note_import:
                builtins.__import__ = self._import
        return self._import(name, *args, **keys)

    def _note_assignment(self, key: bytes, content: bytes) -> None:
        name, value = os.fsdecode(key), os.fsdecode(content)
        if not self._is_watching:
            return
        if name in self._masks:
            self._require_same_gpu(name, value)
        is_in_time = not self._has_imported and READ_AT_IMPORT.fullmatch(name)
        if (is_in_time or _READ_AT_FIRST_USE.fullmatch(name)) and value != self._at_start.get(name):
            self._late[name] = value

    def _require_same_gpu(self, name: str, mask: str) -> None:
        """At once, since this GPU may be someone else's."""
        entries = [entry.strip() for entry in mask.split(",")]
        self.visible_gpus = len(entries)
        if entries[0] != self._at_start.get(name, "-").partition(",")[0]:
            cause = f"the script sets {name} to {mask!r}, which overrules the job's device"
            fix = "leave --device out, or change that line"
            self._fail(Failure("error", f"{cause}; {fix}", "wrong_device", needs={name: mask}))
