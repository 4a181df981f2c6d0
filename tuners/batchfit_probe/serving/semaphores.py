"""Lets Python remove a killed probe's named semaphores, of which macOS has only 10,000."""

from __future__ import annotations

import multiprocessing.util
from typing import Any

from batchfit_probe.hooks import wrap


def spare_resource_tracker() -> None:
    """The process that removes them waits for the probe and its workers to end. In their process
    group it would be killed with them, so it starts a session of its own."""

    def spawn(original: Any, path: Any, args: list[Any], passfds: Any) -> Any:
        if "resource_tracker import main" in str(args[-1]):
            leave = "import posix, warnings; posix.setsid(); warnings.simplefilter('ignore')"
            args = [*args[:-1], f"{leave}; {args[-1]}"]
        return original(path, args, passfds)

    wrap(multiprocessing.util, "spawnv_passfds", spawn)
