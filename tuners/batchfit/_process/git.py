"""Asks git about a project, without writing to its repository."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import NamedTuple

_SECONDS = 3


class GitError(Exception):
    """With what git said, or why it could not be started."""


class Checkout(NamedTuple):
    """Both are None outside a repository, and without git."""

    commit: str | None = None
    is_dirty: bool | None = None


def checkout_of(root: str | Path) -> Checkout:
    status = ("status", "--porcelain", "--untracked-files=no", "--ignore-submodules")
    try:
        head = git(root, "rev-parse", "--verify", "HEAD", seconds=_SECONDS).decode().strip()
    except GitError:
        return Checkout()
    try:
        return Checkout(head, bool(git(root, *status, seconds=_SECONDS)))
    except GitError:
        return Checkout(head)


def git(folder: str | Path, *arguments: str, seconds: float | None = None) -> bytes:
    # These keep it from writing to the repository, and from starting a daemon there.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run ({error})") from None
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout
