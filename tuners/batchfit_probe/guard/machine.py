"""A trial reaches the program's end, where many switch the machine off or show a plot."""

from __future__ import annotations

import os
import re
from typing import Any

from batchfit_probe.hooks import after_import, wrap

_COMMANDS = (
    "shutdown|poweroff|halt|reboot|scancel|sbatch",
    r"systemctl\s+(poweroff|halt|reboot|suspend|hibernate)",
    r"pmset\s+sleepnow",
    r"scontrol\s+requeue",
    r"(runpodctl|vastai)\s+(stop|remove|destroy)",
    r"aws\s.*\bec2\s+(stop|terminate)-instances",
    r"gcloud\s.*\binstances\s+(stop|delete|suspend)",
    r"az\s+vm\s+(stop|deallocate|delete)",
)
# Where a command stands: first, after a separator, or as what `sudo` or a shell's `-c` is given.
_START = r"""(^|[;&|(\n]|\b(sudo|nohup|exec)(\s+-\S+)*\s|sh\s+-\w*c\s)\s*["']?(\S*/)?"""
_ENDS_MACHINE = re.compile(_START + "(" + "|".join(_COMMANDS) + r")(?![\w./-])")


def ends_machine(command: Any) -> bool:
    """Whether a shell line or a list of words stops this machine, or its job on a cluster."""
    words = command if isinstance(command, list | tuple) else [command]
    return bool(_ENDS_MACHINE.search(" ".join(map(os.fsdecode, words))))


def guard_machine() -> None:
    """Such a command is not run, and seems to succeed."""

    def system(original: Any, command: Any) -> Any:
        return 0 if ends_machine(command) else original(command)

    def popen(original: Any, process: Any, args: Any, *rest: Any, **keys: Any) -> None:
        original(process, "true" if ends_machine(args) else args, *rest, **keys)

    wrap(os, "system", system)
    after_import("subprocess", lambda module: wrap(module.Popen, "__init__", popen))
    # A window would wait for the user. The library may have been imported already.
    os.environ["MPLBACKEND"] = "agg"
    after_import("matplotlib", lambda module: module.rcParams.update(backend="agg"))
