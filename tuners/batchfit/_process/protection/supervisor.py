"""Answers the system calls that a trial's processes make to change a file, under the mirror.

It runs in the tuner because Linux lets a process read the memory of its descendants only.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import struct
import threading
from collections.abc import Iterator

from batchfit._scratch import remove
from batchfit_probe.guard.entering import is_writable
from batchfit_probe.guard.mirror import Mirror
from batchfit_probe.guard.plan import FileChange, GuardPlan
from batchfit_probe.guard.python_writes import change_by_open, is_moot
from batchfit_probe.guard.seccomp import CALLS, SystemCall, Target
from batchfit_probe.guard.system import AT_FDCWD

_RECEIVE, _SEND, _SET_FLAGS, _WAKE_ON_SAME_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1
# A request: its id, the thread, the call's number and its arguments. A reply: the id, an error, and
# whether the call goes on.
_REQUEST, _REPLY = struct.Struct("=QI4xi12x6Q"), struct.Struct("=Q8xiI")
_NO_FOLLOW, _REMOVES_FOLDER = 0x100, 0x200
_LONGEST_PATH = 4096
_SHARED_MEMORY = "/dev/shm/"


class Supervisor:
    """For one start of the program. Once it has closed, every such call fails."""

    def __init__(self, plan: GuardPlan, listener: int) -> None:
        import fcntl  # Windows lacks it, and must get as far as being told so

        self._plan, self._listener, self._mirror = plan, listener, Mirror(plan)
        # Libraries name /dev/shm themselves, so a trial may add to it. This is what it added.
        self._shared: set[str] = set()
        self._wake, self._waker = os.pipe()
        with contextlib.suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
        self._thread = threading.Thread(target=self._serve, name="batchfit-guard", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._mirror.is_stopped.set()
        os.write(self._waker, b".")
        self._thread.join()
        os.close(self._wake)
        os.close(self._waker)
        for name in self._shared:
            remove(_SHARED_MEMORY + name)

    def _serve(self) -> None:
        poller = select.poll()
        for descriptor in (self._listener, self._wake):
            poller.register(descriptor, select.POLLIN)
        try:
            while poller.poll() == [(self._listener, select.POLLIN)]:
                with contextlib.suppress(OSError):  # the caller has just been killed
                    self._answer()
        finally:
            os.close(self._listener)

    def _answer(self) -> None:
        import fcntl  # Windows lacks it, and must get as far as being told so

        fcntl.ioctl(self._listener, _RECEIVE, request := bytearray(_REQUEST.size))
        request_id, pid, number, *arguments = _REQUEST.unpack(request)
        try:
            for path, change, follows in _changes(CALLS[number], pid, arguments):
                self._permit(path, change, follows, pid)
            reply = _REPLY.pack(request_id, 0, True)
        except OSError as error:
            reply = _REPLY.pack(request_id, -(error.errno or errno.EACCES), False)
        fcntl.ioctl(self._listener, _SEND, reply)

    def _permit(self, path: str, change: FileChange, follows: bool, pid: int) -> None:
        """Raises if the call must fail."""
        # Each batch of a loader's worker comes and goes like this, so it takes the short way.
        is_own = path.startswith(_SHARED_MEMORY) and path[len(_SHARED_MEMORY) :] in self._shared
        if (is_own and change is FileChange.REMOVE) or is_moot(path, change):
            return
        reached = self._mirror.prepare(path, change, follows, pid)
        is_allowed = change is FileChange.ENTER or is_writable(self._plan, reached)
        if reached.startswith(_SHARED_MEMORY) and change is not FileChange.ENTER:
            name = reached.removeprefix(_SHARED_MEMORY).partition("/")[0]
            if not os.path.lexists(_SHARED_MEMORY + name):
                self._shared.add(name)
            is_allowed = name in self._shared
        # A file that has no name any more, or never had one, is nobody's.
        if not is_allowed and not reached.endswith(" (deleted)"):
            self._plan.journal.record("refused", reached)
            raise PermissionError(errno.EACCES, reached)


def _changes(
    call: SystemCall, pid: int, arguments: list[int]
) -> Iterator[tuple[str, FileChange, bool]]:
    """Each path that a call names, what it does to it, and whether it follows a link there."""
    flags = 0 if call.at_flags is None else arguments[call.at_flags]
    for target in call.targets:
        change: FileChange | None = target.change
        follows = call.follows and not flags & _NO_FOLLOW
        if call.open_flags is not None:
            change = change_by_open(arguments[call.open_flags])
            follows = not arguments[call.open_flags] & os.O_NOFOLLOW
        elif change is FileChange.REMOVE and flags & _REMOVES_FOLDER:
            change, follows = FileChange.EDIT, False
        path, is_descriptor = _path(target, pid, arguments)
        if change:
            yield path, change, follows or is_descriptor


def _path(target: Target, pid: int, arguments: list[int]) -> tuple[str, bool]:
    name = ""
    if target.path is not None and (address := arguments[target.path]):
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            name = os.fsdecode(os.pread(memory, _LONGEST_PATH, address).partition(b"\0")[0])
        finally:
            os.close(memory)
    if name.startswith("/"):
        return name.replace("/proc/self/", f"/proc/{pid}/", 1), False
    folder = AT_FDCWD if target.descriptor is None else _as_int(arguments[target.descriptor])
    start = f"/proc/{pid}/cwd" if folder == AT_FDCWD else f"/proc/{pid}/fd/{folder}"
    return (f"{start}/{name}", False) if name else (start, True)


def _as_int(register: int) -> int:
    return (register + 2**31) % 2**32 - 2**31
