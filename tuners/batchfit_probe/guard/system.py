"""Calls into the C library that Python does not wrap."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
# Linux numbers its older system calls by processor; other processors get none of the guards.
ARCHITECTURE = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
AT_FDCWD = -100
_RENAMEAT2, _EXCHANGE = (316, 276), 2
_NO_NEW_PRIVILEGES = 38


def call(name: str, *arguments: object) -> int:
    result: int = getattr(_LIBC, name)(*map(_argument, arguments))
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _argument(value: object) -> object:
    if isinstance(value, str | Path):
        return os.fsencode(value)
    return ctypes.c_long(value) if isinstance(value, int) else value


def give_up_privileges() -> None:
    """Linux lets a plain user restrict a process only once it can gain no rights by `sudo`."""
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def exchange(one: str | Path, other: str | Path) -> None:
    """Swaps two names in one step, where the file system can, so that a reader misses neither."""
    try:
        if sys.platform == "darwin":
            call("renamex_np", one, other, _EXCHANGE)
            return
        if ARCHITECTURE is not None:
            call("syscall", _RENAMEAT2[ARCHITECTURE], AT_FDCWD, one, AT_FDCWD, other, _EXCHANGE)
            return
    except OSError:
        pass  # NFS cannot
    aside = Path(f"{one}.old")
    Path(other).rename(aside)
    Path(one).rename(other)
    aside.rename(one)
