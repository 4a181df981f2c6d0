"""Follows a script to the device and the environment that it chooses for itself."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace

from batchfit._descriptor.spec import Spec
from batchfit_probe.protocol.messages import DEVICE, DeviceInfo, Failure, Note

_MOST_VARIABLE_CHANGES = 2


@dataclass(frozen=True)
class Placement:
    """Where a job's probes start."""

    device: str
    variables: dict[str, str] = field(default_factory=dict)
    # The GPU that the job began on, and that the script does not use.
    idle_gpu: DeviceInfo | None = None
    has_moved: bool = False
    variable_changes: int = 0

    def following(self, failure: Failure, spec: Spec, opened: DeviceInfo) -> Placement | None:
        """None if the failure stands, as it does where the user has named another device."""
        if not failure.needs:
            return None
        if failure.code != "wrong_device":
            changes, variables = self.variable_changes + 1, self.variables | failure.needs
            moved = replace(self, variables=variables, variable_changes=changes)
            return moved if changes <= _MOST_VARIABLE_CHANGES else None
        ((name, value),) = failure.needs.items()
        device = value if name == DEVICE else _device_in(name, value, opened.kind)
        if spec.device != "auto" or not device or (self.has_moved and device != "cpu"):
            return None
        idle = opened if device == "cpu" else None
        return replace(self, device=device, idle_gpu=idle, has_moved=True)

    def notes(self) -> list[Note]:
        if not (gpu := self.idle_gpu):
            return []
        name = {"rocm": "cuda", "metal": "GPU"}.get(gpu.kind, gpu.kind)
        seen = f"The script runs on the CPU, so that was tuned, and the {gpu.name} stands idle."
        return [Note("gpu_idle", f'{seen} Give the script "{name}" as its device, and tune again.')]


def _device_in(variable: str, mask: str, kind: str) -> str | None:
    """A script's mask counts on the whole machine, and a job's device within the inherited one."""
    first = mask.partition(",")[0].strip()
    if not first or first.startswith("-"):
        return "cpu"
    if variable not in os.environ:
        return f"{kind}:{int(first)}" if first.isdecimal() else None
    allowed = [entry.strip() for entry in os.environ[variable].split(",")]
    return f"{kind}:{allowed.index(first)}" if first in allowed else None
