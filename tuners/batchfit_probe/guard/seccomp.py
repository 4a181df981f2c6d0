"""Has Linux hold each system call that changes a file until the tuner has looked at it.

The tuner can then give native code and shell commands a private copy first, and refuse the changes
of mode and time that Landlock lets through.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from batchfit_probe.guard.plan import FileChange
from batchfit_probe.guard.system import ARCHITECTURE, call, give_up_privileges


class Target(NamedTuple):
    """A file that a call names, by the positions of its arguments: a descriptor, a path, or a
    path that counts from a descriptor."""

    descriptor: int | None
    path: int | None
    change: FileChange


class SystemCall(NamedTuple):
    """One system call. `numbers` are its own on x86-64 and on ARM64, where it has one."""

    numbers: tuple[int, int | None]
    targets: tuple[Target, ...]
    # The position of `open`'s flags, which say what the change is.
    open_flags: int | None = None
    # The position of flags that may say "do not follow a link" or "remove a folder".
    at_flags: int | None = None
    follows: bool = True
    changes_metadata: bool = False


def _path(change: FileChange, position: int = 0) -> tuple[Target, ...]:
    return (Target(None, position, change),)


def _at(change: FileChange, position: int = 0) -> tuple[Target, ...]:
    return (Target(position, position + 1, change),)


def _metadata(targets: tuple[Target, ...], *numbers: tuple[int, int | None]) -> list[SystemCall]:
    return [SystemCall(own, targets, changes_metadata=True) for own in numbers]


_EDITS_PATH, _EDITS_AT = _path(FileChange.EDIT), _at(FileChange.EDIT)
_CALLS = [
    SystemCall((2, None), _EDITS_PATH, open_flags=1),  # open
    SystemCall((257, 56), _EDITS_AT, open_flags=2),  # openat
    SystemCall((85, None), _path(FileChange.OVERWRITE)),  # creat
    SystemCall((76, 45), _EDITS_PATH),  # truncate
    SystemCall((80, 49), _path(FileChange.ENTER)),  # chdir
    SystemCall((82, None), _path(FileChange.REMOVE) + _path(FileChange.REPLACE, 1)),  # rename
    SystemCall((264, 38), _at(FileChange.REMOVE) + _at(FileChange.REPLACE, 2)),  # renameat
    SystemCall((316, 276), _at(FileChange.REMOVE) + _at(FileChange.REPLACE, 2)),  # renameat2
    SystemCall((87, None), _path(FileChange.REMOVE)),  # unlink
    SystemCall((263, 35), _at(FileChange.REMOVE), at_flags=2),  # unlinkat
    SystemCall((84, None), _EDITS_PATH, follows=False),  # rmdir
    SystemCall((83, None), _path(FileChange.CREATE)),  # mkdir
    SystemCall((258, 34), _at(FileChange.CREATE)),  # mkdirat
    SystemCall((133, None), _path(FileChange.CREATE)),  # mknod
    SystemCall((259, 33), _at(FileChange.CREATE)),  # mknodat
    SystemCall((86, None), _path(FileChange.REMOVE) + _path(FileChange.CREATE, 1)),  # link
    SystemCall((265, 37), _at(FileChange.REMOVE) + _at(FileChange.CREATE, 2)),  # linkat
    SystemCall((88, None), _path(FileChange.CREATE, 1)),  # symlink
    SystemCall((266, 36), _at(FileChange.CREATE, 1)),  # symlinkat
    SystemCall((132, None), _EDITS_PATH),  # utime
    SystemCall((235, None), _EDITS_PATH),  # utimes
    SystemCall((261, None), _EDITS_AT),  # futimesat
    SystemCall((280, 88), _EDITS_AT, at_flags=3),  # utimensat
    # chmod, chown, setxattr and removexattr
    *_metadata(_EDITS_PATH, (90, None), (92, None), (188, 5), (197, 14)),
    # fchmod, fchown, fsetxattr and fremovexattr
    *_metadata((Target(0, None, FileChange.EDIT),), (91, 52), (93, 55), (190, 7), (199, 16)),
    SystemCall((268, 53), _EDITS_AT, changes_metadata=True),  # fchmodat
    # lchown, lsetxattr and lremovexattr
    *(c._replace(follows=False) for c in _metadata(_EDITS_PATH, (94, None), (189, 6), (198, 15))),
    SystemCall((260, 54), _EDITS_AT, at_flags=4, changes_metadata=True),  # fchownat
    SystemCall((452, 452), _EDITS_AT, at_flags=3, changes_metadata=True),  # fchmodat2
]
# openat2, setxattrat and removexattrat. Programs fall back to the older calls.
_NEWER_CALLS = (437, 463, 466)
CALLS = {number: own for own in _CALLS if (number := own.numbers[ARCHITECTURE or 0]) is not None}

_SECCOMP, _AUDIT_ARCHITECTURE = (317, 277), (0xC000003E, 0xC00000B7)
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL_WITH = 0x7FFF0000, 0x7FC00000, 0x50000
# For all threads, and without the mitigations that would slow a filtered process down.
_ALL_THREADS, _FULL_SPEED, _LISTEN, _NOT_INTERRUPTED = 0x11, 0x4, 0x8, 0x20
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_Instruction = tuple[int, int, int, int]


def hold_changes() -> int:
    """Returns the descriptor on which the calls are answered."""
    program = [step for number, own in CALLS.items() for step in _holding(number, own)]
    try:
        return _install(program, _LISTEN | _NOT_INTERRUPTED)
    except OSError:  # before Linux 5.19
        return _install(program, _LISTEN)


def ignore_metadata_changes() -> None:
    """Where no call can be held, those that set a mode, an owner or an attribute succeed without
    effect. Times cannot be treated so, since programs set them to learn whether a file exists."""
    numbers = (number for number, own in CALLS.items() if own.changes_metadata)
    _install([step for number in numbers for step in _answering(number, _FAIL_WITH)], 0)


def _answering(number: int, verdict: int) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, verdict)]


def _holding(number: int, own: SystemCall) -> list[_Instruction]:
    if own.open_flags is None:
        return _answering(number, _NOTIFY)
    # Opening a file to read it is the common case, and must cost nothing.
    return [
        (_IF_EQUAL, 0, 4, number),
        (_LOAD, 0, 0, 16 + 8 * own.open_flags),
        (_IF_ANY_BIT, 0, 1, _WRITING),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]


def _install(rules: list[_Instruction], flags: int) -> int:
    if ARCHITECTURE is None:
        raise OSError("this processor's system calls are unknown")
    unknown = _FAIL_WITH | errno.ENOSYS
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, _AUDIT_ARCHITECTURE[ARCHITECTURE]),
        (_RETURN, 0, 0, unknown),
        (_LOAD, 0, 0, 0),
        *(step for number in _NEWER_CALLS for step in _answering(number, unknown)),
        *rules,
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    give_up_privileges()
    return call("syscall", _SECCOMP[ARCHITECTURE], 1, flags | _ALL_THREADS | _FULL_SPEED, header)
