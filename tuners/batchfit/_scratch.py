"""A job's temporary folder. One that a killed job left behind is removed by the next job."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

_PREFIX = "batchfit-"
_ON_DISK = "/var/tmp"


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Its path holds no link, and only this user can enter it."""
    import fcntl  # Windows lacks it, and must get as far as being told so

    parent = (parent or _parent()).resolve()
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        # The system gives the lock up however this process ends. It is taken under another name,
        # so that no sweep sees it free.
        with (folder / "locking").open("w") as lock:
            with contextlib.suppress(OSError):  # without locks, no sweep can take it either
                fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "locking").rename(folder / _lock_name())
            try:
                yield folder
            finally:
                _empty(folder)
    finally:
        remove(folder)


def remove(path: str | Path) -> None:
    """Also what a program made read-only. Unlike `shutil.rmtree`'s usual helpers, it never changes
    a mode through a link, which would change one of the user's files."""
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)  # noqa: PTH108
            return
        os.chmod(path, stat.S_IRWXU)  # noqa: PTH101
        for name in os.listdir(path):  # noqa: PTH208
            remove(f"{path}/{name}")
        os.rmdir(path)  # noqa: PTH106


def _parent() -> Path:
    """Checkpoints and downloads are large. Where /tmp is in memory, they would crowd the job."""
    usual = tempfile.gettempdir()
    if usual != "/tmp" or "TMPDIR" in os.environ or not os.access(_ON_DISK, os.W_OK):
        return Path(usual)
    kinds = {disk.mountpoint: disk.fstype for disk in psutil.disk_partitions(all=True)}
    return Path(_ON_DISK if kinds.get(usual) == "tmpfs" else usual)


def _lock_name() -> str:
    # Machines may share the folder, and not its locks.
    return f"in-use-on-{socket.gethostname()}"


def _sweep(parent: Path) -> None:
    import fcntl  # Windows lacks it, and must get as far as being told so

    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid != os.geteuid() or folder.is_symlink():
                continue
            with (folder / _lock_name()).open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _empty(folder)
            remove(folder)


def _empty(folder: Path) -> None:
    """The lock goes last, so that a removal that is cut short is finished by the next job."""
    for path in list(folder.iterdir()):
        if path.name != _lock_name():
            remove(path)
