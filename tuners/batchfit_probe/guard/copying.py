"""What it means for a trial to need its own copy of a large file."""

from __future__ import annotations

import errno
import os
import shutil

from batchfit_probe.guard.plan import GuardPlan

LARGE_BYTES = 64 * 2**20


def announce(plan: GuardPlan, file: str, found: os.stat_result) -> None:
    """Call it before `file` is copied, so that even a trial that is stopped meanwhile says why."""
    if found.st_size < LARGE_BYTES:
        return
    plan.journal.record("copied", file)
    # Holes in a file are not copied.
    if min(found.st_size, 512 * found.st_blocks) > shutil.disk_usage(plan.trial).free:
        raise OSError(errno.ENOSPC, f"no room in {plan.folder} for a trial's copy of", file)
