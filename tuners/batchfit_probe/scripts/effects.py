"""Keeps a script's processes within the tuner's reach."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from typing import Any, NoReturn

from batchfit_probe.hooks import wrap
from batchfit_probe.launchers import WITH_LAUNCHER, launcher_in
from batchfit_probe.protocol.messages import Failure, refusal


def keep_processes_together(fail: Callable[[Failure], NoReturn]) -> None:
    """The tuner ends the probe's process group, so nothing may leave it."""
    own = os.getpid()

    def popen(original: Any, process: Any, args: Any, *rest: Any, **keys: Any) -> None:
        words = str(args).split() if isinstance(args, str | os.PathLike) else map(str, args)
        if os.getpid() == own and (name := launcher_in(list(words))):
            fail(refusal("launcher", f"the script starts {name}. {WITH_LAUNCHER}"))
        for key in ("start_new_session", "process_group"):
            keys.pop(key, None)
        original(process, args, *rest, **keys)

    wrap(subprocess.Popen, "__init__", popen)
    for name in ("setsid", "setpgrp", "setpgid"):
        wrap(os, name, lambda *_: None)
