"""A private view of the file system that needs no mount: a tree of links to the user's files.

Such a link is a *stand-in*. Before a write would pass through one, a file's stand-in is replaced by
a copy, and a folder's by a real folder of further stand-ins.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import shutil
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from batchfit_probe.guard import copying
from batchfit_probe.guard.plan import FileChange, GuardPlan
from batchfit_probe.guard.system import exchange

# A stand-in's target starts like this, so that it is still known after it has been moved.
_MARK = "/./."
_MOST_LINKS = 40
# Programs such as git and SQLite treat a link differently from a file, so small files in small
# folders are copied at once, up to these totals.
_SMALL_BYTES, _SMALL_FOLDER = 2**20, 200
_EAGER_BYTES, _EAGER_ENTRIES = 64 * 2**20, 2000
# Both keep a file's holes, and share its blocks where the file system can.
_COPY = ["cp", "-p", "-c" if sys.platform == "darwin" else "--reflink=auto"]


def stands_for(path: str | os.PathLike[str]) -> str | None:
    """The original, if `path` is a stand-in."""
    target = _link_target(os.fspath(path))
    return target.removeprefix(_MARK) if target and target.startswith(_MARK) else None


class Mirror:
    """Several processes may work on one tree."""

    def __init__(self, plan: GuardPlan) -> None:
        self._plan, self._top = plan, str(plan.mirror)
        # Set to give up a copy that is under way.
        self.is_stopped = threading.Event()
        self._entries_left, self._bytes_left = _EAGER_ENTRIES, _EAGER_BYTES

    @staticmethod
    def start(top: Path) -> None:
        top.symlink_to(f"{_MARK}/")

    def fill(self, folder: Path, however_large: bool = False) -> None:
        """Makes the small folders and files in and under one of the user's folders private."""
        self.reach(folder)
        placed = self._walk(str(self._plan.place(folder)), FileChange.ENTER, copies=False)
        folders = [placed] if placed.startswith(self._top) else []
        for current in folders:
            with contextlib.suppress(OSError):
                is_needed = not stands_for(current) or (however_large and current == placed)
                if not is_needed and (self._entries_left <= 0 or not _is_small(current)):
                    continue
                self._unfold(current, copies=True)
                with os.scandir(current) as entries:
                    found = sorted(e.path for e in entries if e.is_dir() and _is_visible(e.name))
                folders += filter(stands_for, found)

    def reach(self, path: Path) -> None:
        """Shows a path that lies behind a folder which cannot be listed, as /home often is."""
        for step in (*reversed(path.parents), path):
            placed = self._plan.place(step)
            if not os.path.lexists(placed) and os.path.exists(step):
                with contextlib.suppress(OSError):
                    placed.symlink_to(f"{_MARK}{step}")
            if step != path and os.path.isdir(placed):
                self._walk(f"{placed}/_", FileChange.CREATE, copies=False)

    def prepare(self, path: str, change: FileChange, follows: bool = True, pid: int = 0) -> str:
        """Makes `path` private, if it lies in the tree. Returns the real path that the change
        will reach. `pid` is the process that makes it, if that is another."""
        return self._walk(path, change, follows=follows, pid=pid)

    def _walk(
        self,
        path: str,
        change: FileChange,
        *,
        copies: bool = True,
        follows: bool = True,
        pid: int = 0,
    ) -> str:
        follows &= change not in (FileChange.CREATE, FileChange.REMOVE, FileChange.REPLACE)
        reached, left, links = "/", _parts(path), 0
        while left:
            name = left.pop()
            if name == "..":
                reached = os.path.dirname(reached)
                continue
            if pid and reached == "/proc" and name in ("self", "thread-self"):
                name = str(pid)
            here = os.path.join(reached, name)
            target = _link_target(here)
            if target and target.startswith(_MARK) and here.startswith(self._top):
                if self._make_private(here, target, None if left else change, copies):
                    target = None
            elif not (left or follows):
                target = None
            if target is None:
                reached = here
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            left += _parts(target)
            reached = "/" if target.startswith("/") else reached
        return reached

    def _make_private(
        self, link: str, target: str, change: FileChange | None, copies: bool
    ) -> bool:
        """`change` is None for a folder on the way. False if the link is to be followed."""
        if change in (FileChange.CREATE, FileChange.REMOVE, FileChange.REPLACE):
            return True
        original = target.removeprefix(_MARK)
        if original in ("/proc", "/sys", self._plan.folder) or not os.path.exists(original):
            return False
        if os.path.isdir(original):
            if change is not FileChange.ENTER or (copies and _is_small(original)):
                self._unfold(link, copies)
            return True
        if change in (FileChange.EDIT, FileChange.OVERWRITE) and os.path.isfile(original):
            with self._alone():
                if stands_for(link):
                    self._copy(original, spare := f"{link}.batchfit", change is FileChange.EDIT)
                    os.replace(spare, link)
            return True
        return False

    def _unfold(self, link: str, copies: bool) -> None:
        with self._alone():
            if (original := stands_for(link)) is None:
                return
            entries: list[os.DirEntry[str]] = []
            with contextlib.suppress(PermissionError):
                entries = list(os.scandir(original))
            os.mkdir(spare := os.path.join(self._plan.trial, f"unfolding-{time.monotonic_ns()}"))
            self._entries_left -= len(entries) * copies
            for entry in entries:
                is_wanted = copies and (len(entries) <= _SMALL_FOLDER or entry.name.endswith(".py"))
                with contextlib.suppress(FileNotFoundError):  # it has just been removed
                    self._add(entry, os.path.join(spare, entry.name), is_wanted)
            exchange(spare, link)
            os.unlink(spare)

    def _add(self, entry: os.DirEntry[str], path: str, copies: bool) -> None:
        if entry.is_symlink():
            # The user's own links stay links, and lead into the tree.
            target = os.readlink(entry)
            os.symlink(self._top + target if target.startswith("/") else target, path)
            return
        if copies and entry.is_file() and os.access(entry, os.R_OK):
            size = entry.stat().st_size
            # git does not know a repository whose HEAD is a link.
            if size <= _SMALL_BYTES and (self._bytes_left > 0 or "/.git/" in entry.path):
                self._bytes_left -= size
                self._copy(entry.path, path, with_content=True)
                return
        os.symlink(_MARK + entry.path, path)

    def _copy(self, original: str, copy: str, with_content: bool) -> None:
        found = os.stat(original)
        if not with_content:
            Path(copy).touch(stat.S_IMODE(found.st_mode))
        elif found.st_size < copying.LARGE_BYTES:
            shutil.copy2(original, copy)
        else:
            copying.announce(self._plan, original, found)
            with subprocess.Popen([*_COPY, original, copy], stderr=subprocess.PIPE) as process:
                while process.poll() is None:
                    if self.is_stopped.wait(0.01):
                        process.kill()
                if process.returncode:
                    cause = os.fsdecode(process.communicate()[1]).strip()
                    raise OSError(errno.EIO, f"it could not be copied ({cause})", original)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        import fcntl  # Windows lacks it, and must get as far as being told so

        folder = os.open(self._plan.trial, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            # Closing alone would leave it locked by a child that was forked meanwhile.
            fcntl.flock(folder, fcntl.LOCK_UN)
            os.close(folder)


def _parts(path: str) -> list[str]:
    """The last one first."""
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _is_small(folder: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return next(itertools.islice(entries, _SMALL_FOLDER, None), None) is None
    return False


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"
