"""Linux's best guard. In a mount namespace of the probe's own, every file system is read-only, and
the user's folders are covered by overlays whose writes land in the trial's folder."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.guard.system import AT_FDCWD, call
from batchfit_probe.hooks import wrap

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _READ_ONLY, _WITH_INNER_MOUNTS = 442, 1, 0x8000
# The system's own folders. They are covered only where the program is pointed into them.
_SYSTEM = re.compile(r"/(proc|sys|dev|run|boot|etc|usr|var|snap|s?bin|lib\w*|lost\+found)")
_SHARED_MEMORY = Path("/dev/shm")
_MAX_OVERLAYS, _MAX_ENTRIES = 64, 1000

# Whether the process is in a user namespace, which knows no owner but the user.
_is_mapped = False


def gain_right_to_mount() -> None:
    """A plain user needs a user namespace for that. It must happen before any thread starts."""
    global _is_mapped
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        call("unshare", _NEW_USER | _NEW_MOUNTS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        _is_mapped = True


def cover(plan: GuardPlan) -> bool:
    """For this thread and all that it starts. Returns whether the project and the folders that the
    arguments name are writable; a write that no overlay takes is refused."""
    # A new namespace has no file open for writing, which would keep a mount from being read-only.
    call("unshare", _NEW_MOUNTS)
    # Without this, a mount could show in the user's own namespace.
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    needed = list(_folders([*plan.project, *plan.named]))
    is_shared = _is_mapped and any(map(_has_files_of_others, needed))
    usual = [Path.home(), temporary := os.environ.get("TMPDIR") or "/tmp"]
    wanted = [*needed, *_folders([*_link_targets(plan.project), *plan.caches, *usual])]
    tops = [top for top in sorted(Path("/").iterdir()) if not _SYSTEM.fullmatch(str(top))]
    # An overlay can copy only the user's own folders, so it starts just above those.
    starts = sorted({*map(_above_own, wanted)} - {Path("/")}) if _is_mapped else []
    overlays = _Overlays(plan, starts)
    # The number of overlays is limited, so the likeliest places come first.
    first = [above for folder in wanted for above in (*reversed(folder.parents), folder)]
    queue = [_SHARED_MEMORY, *(f for f in first if f in wanted or _is_under(f, tops + starts))]
    queue += [*tops, Path("/var/tmp")]
    for folder in queue:
        queue += overlays.add(folder)
    if not overlays.covers(Path(os.path.realpath(temporary))):
        os.environ["TMPDIR"] = tempfile.tempdir = str(plan.temporary)
    return not is_shared and all(map(overlays.covers, needed))


def allow_renaming_folders() -> None:
    """An overlay cannot rename a folder that was there before, so Python moves it instead."""

    def rename(original: Any, src: Any, dst: Any, **keys: Any) -> None:
        try:
            original(src, dst, **keys)
        except OSError as error:
            if error.errno != errno.EXDEV or keys or not Path(os.fsdecode(src)).is_dir():
                raise
            shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(src)

    for name in ("rename", "replace"):
        wrap(os, name, rename)


class _Overlays:
    """Makes everything read-only, and then single folders writable in private."""

    def __init__(self, plan: GuardPlan, starts: list[Path]) -> None:
        """Each of `starts` gets an overlay of its own, also inside another one."""
        self._plan = plan
        self._covered: list[Path] = []
        self._tried: set[Path] = set()
        # The job's folder holds the layers. It is one mount, so that files can be linked within it.
        self._job = Path(plan.folder)
        _bind(self._job, self._job)
        table = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
        rows = [line.split() for line in table]
        self._mounts = {_unescaped(row[4]): "rw" in row[5].split(",") for row in rows}
        self._boundaries = {*self._mounts, *starts}
        _set_read_only("/", True, _WITH_INNER_MOUNTS)
        for path in (self._job, Path("/proc"), Path("/dev")):
            if self._mounts.get(path):
                _set_read_only(path, False)

    def covers(self, folder: Path) -> bool:
        return self._nearest(folder, self._boundaries) in self._covered

    def add(self, folder: Path) -> list[Path]:
        """Returns the folders in it that are left uncovered."""
        is_writable = self._mounts.get(self._nearest(folder, set(self._mounts)))
        is_done = folder in self._tried or folder == self._job or self.covers(folder)
        if is_done or not is_writable or len(self._covered) >= _MAX_OVERLAYS:
            return []
        self._tried.add(folder)
        if os.path.islink(folder) or not os.path.isdir(folder):  # noqa: PTH112, PTH114
            return []
        inside = [path for path in self._boundaries if path.is_relative_to(folder)]
        inner = sorted(p for p in inside if p != folder and self._is_next(p, folder))
        # An overlay hides what is mounted inside its folder, so that is mounted again on top.
        handles = {}
        for path in inner:
            with contextlib.suppress(OSError):  # one that the user may not enter
                handles[path] = os.open(path, os.O_PATH)
        try:
            self._mount(folder)
        except OSError:
            # A plain user may not hide the system's mounts, so such a folder is taken in parts.
            with contextlib.suppress(OSError):
                inner = sorted(folder.iterdir())[:_MAX_OVERLAYS] if inner else []
        else:
            self._covered.append(folder)
            self._boundaries.add(folder)
            for path, handle in handles.items():
                _bind(f"/proc/self/fd/{handle}", path)
        for handle in handles.values():
            os.close(handle)
        return inner

    def _is_next(self, path: Path, folder: Path) -> bool:
        """Whether no other mount lies between the two."""
        return self._nearest(path.parent, {*self._boundaries, folder}) == folder

    @staticmethod
    def _nearest(path: Path, among: set[Path]) -> Path:
        return next((above for above in (path, *path.parents) if above in among), Path("/"))

    def _mount(self, folder: Path) -> None:
        plan, number = self._plan, str(len(self._covered))
        layer, work = plan.layers / number, plan.trial / "work" / number
        for path in (layer, work):
            shutil.rmtree(path, ignore_errors=True)  # of a mount that failed
            path.mkdir(parents=True)
        if folder == _SHARED_MEMORY:
            # Loader workers pass their batches through it, so its layer stays in memory too.
            room = os.statvfs(folder)
            call("mount", "tmpfs", work, "tmpfs", 0, f"size={room.f_bavail * room.f_frsize or 1}")
            layer, work = work / "layer", work / "work"
            work.mkdir()
        upper, kept = (top / folder.relative_to("/") for top in (layer, plan.kept))
        upper.mkdir(parents=True)
        if kept.is_dir() and folder != _SHARED_MEMORY:
            shutil.copytree(kept, upper, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        upper.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        # By descriptor, since a comma or a colon in a path would end the option.
        handles = [os.open(path, os.O_PATH) for path in (folder, upper, work)]
        try:
            names = zip(("lowerdir", "upperdir", "workdir"), handles, strict=True)
            options = ",".join(f"{name}=/proc/self/fd/{handle}" for name, handle in names)
            call("mount", "overlay", folder, "overlay", 0, f"{options},userxattr")
        finally:
            for handle in handles:
                os.close(handle)


def _is_under(folder: Path, others: list[Path]) -> bool:
    return any(map(folder.is_relative_to, others))


def _bind(source: str | Path, target: Path) -> None:
    call("mount", source, target, None, _BIND | _RECURSIVE, None)


def _set_read_only(mount: str | Path, is_on: bool, flags: int = 0) -> None:
    change = struct.pack("4Q", _READ_ONLY if is_on else 0, 0 if is_on else _READ_ONLY, 0, 0)
    call("syscall", _MOUNT_SETATTR, AT_FDCWD, mount, flags, change, len(change))


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\(\d{3})", lambda match: chr(int(match[1], 8)), path))


def _folders(paths: list[Any]) -> Iterator[Path]:
    """For each path, the nearest folder that exists, unless it is one of the kernel's."""
    for path in (Path(os.path.realpath(path)) for path in paths):
        folder = next(filter(os.path.isdir, (path, *path.parents)))
        is_special = folder.parts[1:2] in ((), ("proc",), ("sys",), ("dev",))
        if not is_special or folder.is_relative_to(_SHARED_MEMORY):
            yield folder


def _link_targets(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            first = itertools.islice(entries, _MAX_ENTRIES)
            yield from [entry.path for entry in first if entry.is_symlink()]


def _is_own(path: str | Path) -> bool:
    found = os.lstat(path)
    return (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())


def _above_own(folder: Path) -> Path:
    return next((path for path in (folder, *folder.parents) if not _is_own(path)), folder)


def _has_files_of_others(folder: Path) -> bool:
    """As in a team's project, whose files the user may write to without owning them."""
    if not os.access(folder, os.R_OK) or folder.stat().st_mode & stat.S_ISVTX:
        return False
    with os.scandir(folder) as entries:
        paths = [e.path for e in itertools.islice(entries, _MAX_ENTRIES) if not e.is_symlink()]
    return any(os.access(path, os.W_OK) and not _is_own(path) for path in paths)
