"""The commit that a project is at."""

from __future__ import annotations

import subprocess
from typing import NamedTuple

_SECONDS = 3


class Checkout(NamedTuple):
    """Both are None outside a repository, and without git."""

    commit: str | None = None
    is_dirty: bool | None = None


def checkout_of(root: str) -> Checkout:
    head = _git(root, "rev-parse", "--verify", "HEAD")
    if head is None:
        return Checkout()
    changed = _git(root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules")
    return Checkout(head.strip(), None if changed is None else bool(changed))


def _git(root: str, *arguments: str) -> str | None:
    # These keep it from writing to the repository, and from starting a daemon there.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace")
