"""Finds the best guard that this system permits, by trying each."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import batchfit_probe
from batchfit._errors import JobError
from batchfit._scratch import remove
from batchfit_probe.guard import check
from batchfit_probe.guard.plan import LANDLOCK, OVERLAY, SANDBOX, SUPERVISED, UNENFORCED, GuardPlan

_SHARED_MEMORY = "/dev/shm"
# What running programs keep there for themselves.
_LIBRARIES_OWN = ("sem.", "torch_", "psm_", "__KMP_", "nccl-", "cuda.")


def choose(plan: GuardPlan, allows_unprotected: bool) -> GuardPlan:
    """The plan, with its `method`."""
    mirrors = [SANDBOX] if sys.platform == "darwin" else [SUPERVISED, LANDLOCK]
    may_mount = sys.platform == "linux" and os.environ.get("BATCHFIT_FILE_GUARD") != "mirror"
    outcomes = {}
    for method in [OVERLAY, *mirrors] if may_mount else mirrors:
        outcomes[method] = _try(replace(plan, method=method))
        if method == LANDLOCK and outcomes[method] == check.WHOLE and _has_files_in_memory():
            if allows_unprotected:
                return replace(plan, method=method, is_enforced=False)
            outcomes[method] = f"here it cannot protect the files in {_SHARED_MEMORY}"
        if outcomes[method] == check.WHOLE:
            return replace(plan, method=method)
    if outcomes.get(OVERLAY) == check.PARTLY:
        return replace(plan, method=OVERLAY)
    if allows_unprotected:
        return replace(plan, method=UNENFORCED, is_enforced=False)
    names = {OVERLAY: "an overlay mount", LANDLOCK: "Landlock", SANDBOX: "the sandbox"}
    causes = "; ".join(f"{names[m]}: {outcomes[m]}" for m in outcomes if m in names)
    raise JobError(
        "files_unprotected",
        f"nothing was run, because this system cannot keep a trial from changing your files "
        f"({causes}). Tune on macOS, or on Linux 5.13 or later. Or back up the program's outputs "
        "and add `allow_unprotected_files: true`: writes from Python are "
        "then still caught, but not those of shell commands and other native code",
    )


def _try(plan: GuardPlan) -> str:
    canary = Path(plan.folder, check.CANARY)
    canary.parent.mkdir(exist_ok=True)
    canary.touch()
    plan.trial.mkdir()
    try:
        with subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", check.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(Path(batchfit_probe.__file__).parents[1])},
            text=True,
            start_new_session=True,
        ) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            print(json.dumps(asdict(plan)), file=process.stdin, flush=True)
            outcome: str = process.stdout.readline().strip() or "the attempt was killed"
            if plan.method == SUPERVISED and not _can_read_memory(process.pid):
                return "a child's memory cannot be read"
        return outcome if canary.exists() else "a write got through"
    finally:
        remove(plan.trial)


def _has_files_in_memory() -> bool:
    """Loader workers must write there, and Landlock cannot tell a new file from an old one."""
    paths = (p for p in Path(_SHARED_MEMORY).glob("*") if not p.name.startswith(_LIBRARIES_OWN))
    return any(os.access(path, os.W_OK) for path in paths)


def _can_read_memory(pid: int) -> bool:
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/mem").open("rb").close()
        return True
    return False
