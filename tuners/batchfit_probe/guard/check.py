"""Tries one way of guarding in a process of its own, before a job relies on it.

It reads a plan, and prints `whole`, `partly` (the project is not all writable) or why it failed.
It then waits for its input to end, so that the tuner can try to read its memory.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path

from batchfit_probe.guard import entering
from batchfit_probe.guard.plan import OVERLAY, GuardPlan

WHOLE, PARTLY = "whole", "partly"
# In the job's folder. The tuner looks whether it survived.
CANARY = "outside/canary"


def main() -> None:
    plan = GuardPlan(**json.loads(sys.stdin.readline()))
    try:
        entering.before_threads(plan)
        is_whole = entering.confine(plan, lambda _: None)
        if plan.method == OVERLAY:
            # The job's own folder is writable there, so the system's stands for the rest.
            if not os.statvfs("/").f_flag & os.ST_RDONLY:
                raise OSError("the file system is still writable")
        else:
            with contextlib.suppress(OSError):
                Path(plan.folder, CANARY).unlink()
        print(WHOLE if is_whole else PARTLY, flush=True)
    except (OSError, AttributeError) as error:  # the latter if the C library lacks the call
        print(error, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
