"""Puts a process under the guard that the plan names."""

from __future__ import annotations

import errno
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from batchfit_probe.guard import (
    copying,
    landlock,
    marks,
    mirror_view,
    overlay,
    python_writes,
    sandbox,
    seccomp,
)
from batchfit_probe.guard.machine import guard_machine
from batchfit_probe.guard.mirror import Mirror
from batchfit_probe.guard.network import guard_network
from batchfit_probe.guard.plan import (
    LANDLOCK,
    OVERLAY,
    SANDBOX,
    SUPERVISED,
    VARIABLE,
    FileChange,
    GuardPlan,
)

_STARTUP = Path(__file__).with_name("startup")


def before_imports(plan: GuardPlan) -> None:
    """Libraries read where their caches are as they load."""
    os.environ.update(plan.environment)
    tempfile.tempdir = None


def before_threads(plan: GuardPlan) -> None:
    if plan.method == OVERLAY:
        overlay.gain_right_to_mount()


def confine(plan: GuardPlan, hand_over: Callable[[int], object]) -> bool:
    """The kernel's part, which all later threads and children inherit. `hand_over` gets the
    descriptor on which the tuner answers system calls. Returns whether the project is writable."""
    if plan.method == OVERLAY:
        return overlay.cover(plan)
    if plan.method == SANDBOX:
        sandbox.allow_writes_only_in(plan.trial)
    if plan.method in (SUPERVISED, LANDLOCK):
        landlock.allow_writes_only_in([plan.trial, Path("/dev"), Path("/proc")])
    if plan.method == LANDLOCK:
        seccomp.ignore_metadata_changes()
    if plan.method == SUPERVISED:
        hand_over(listener := seccomp.hold_changes())
        os.close(listener)
    return True


def enter(plan: GuardPlan, hand_over: Callable[[int], object]) -> None:
    """Call it on the main thread, before any of the user's code runs."""
    confine(plan, hand_over)
    # The old working directory would still lead to the real files.
    os.chdir(plan.place(Path(plan.project[0])))
    os.environ[VARIABLE] = json.dumps(asdict(plan))
    paths = filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    hook_python(plan)


def hook_python(plan: GuardPlan) -> None:
    """Python's part, which each new interpreter needs again."""
    if plan.method == OVERLAY:
        overlay.allow_renaming_folders()
        python_writes.listen(_explaining_overlay(plan))
    else:
        if plan.method != SUPERVISED:
            python_writes.listen(_copying_in_mirror(plan))
        python_writes.touch_before_use()
    python_writes.on_save(lambda path: plan.journal.record("saved", os.path.realpath(path)))
    marks.mark_requests(plan)
    guard_network(plan.allow_uploads, plan.journal, plan.temporary)
    guard_machine()
    if plan.method != OVERLAY:
        mirror_view.install(plan)


def is_writable(plan: GuardPlan, real_path: str) -> bool:
    """Whether a write under the mirror may reach this path. Shared memory is not judged here."""
    return f"{real_path}/".startswith((f"{plan.trial}/", "/dev/", "/proc/"))


def _copying_in_mirror(plan: GuardPlan) -> python_writes.Listener:
    mirror, started = Mirror(plan), marks.time_of(plan, marks.STARTED) or 0

    def prepare(path: str, change: FileChange) -> None:
        reached = mirror.prepare(path, change)
        is_allowed = is_writable(plan, reached)
        if reached.startswith("/dev/shm/") and os.path.lexists(reached):
            is_allowed = os.lstat(reached).st_ctime_ns >= started
        if not is_allowed and change is not FileChange.ENTER:
            plan.journal.record("refused", reached)
            raise PermissionError(errno.EACCES, "batchfit refused a trial's write to", reached)

    return prepare


def _explaining_overlay(plan: GuardPlan) -> python_writes.Listener:
    """The kernel copies and refuses by itself; this only notes where, for the report."""
    started = time.time_ns()

    def note(path: str, change: FileChange) -> None:
        if change is FileChange.ENTER or path.startswith(("/dev/", "/proc/")):
            return
        exists = change in (FileChange.EDIT, FileChange.OVERWRITE) and os.path.exists(path)
        nearest = path if exists else os.path.dirname(path)
        if os.path.exists(nearest) and os.statvfs(nearest).f_flag & os.ST_RDONLY:
            plan.journal.record("refused", os.path.realpath(path))
        elif exists and change is FileChange.EDIT:
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode) and found.st_ctime_ns < started:
                copying.announce(plan, os.path.realpath(path), found)

    return note
