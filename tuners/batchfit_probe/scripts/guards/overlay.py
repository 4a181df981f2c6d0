"""Linux's guard: in the probe's own mount namespace, writes land in a layer above the files."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchfit_probe.hooks import wrap

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x1000, 0x4000, 0x40000, 2
# The system's own folders. They are covered only as far as the script is pointed into them.
_SYSTEM = re.compile(r"/(proc|sys|dev|run|boot|etc|usr|var|snap|s?bin|lib\w*|lost\+found)")
_MAX_MOUNTS, _MAX_ENTRIES = 64, 1000

# Whether there is a namespace, and whether it knows no owner but the user.
_is_isolated = _is_mapped = False


def _call(name: str, *args: object) -> None:
    words = (os.fsencode(arg) if isinstance(arg, str | Path) else arg for arg in args)
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*words):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def isolate() -> None:
    """Enter the namespace where that is permitted. It must happen before any thread starts."""
    global _is_isolated, _is_mapped
    if sys.platform != "linux":
        return
    user, group = os.geteuid(), os.getegid()
    with contextlib.suppress(OSError):
        try:
            _call("unshare", _NEW_MOUNTS)
        except PermissionError:
            if not _may_map_user():
                return
            _enter_as(user, group)
            _is_mapped = True
        # Without this, a mount could show in the user's own namespace.
        _call("mount", None, "/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)
        _is_isolated = True


def _enter_as(user: int, group: int) -> None:
    _call("unshare", _NEW_USER | _NEW_MOUNTS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _may_map_user() -> bool:
    """Some systems let a process in and then refuse the rest. There is no way back, so a child
    tries it first."""
    if (child := os.fork()) == 0:
        try:
            _enter_as(os.geteuid(), os.getegid())
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def cover(needed: list[Path], named: list[Path], shared: list[Path], scratch: Path) -> list[Path]:
    """Returns the folders that are now safe to write to; none unless all `needed` ones are.

    `named` are further paths that the script was given, and `shared` folders stay as they are.
    """
    if not _is_isolated or (_is_mapped and any(map(_is_shared, needed))):
        return []
    table = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    mounts = [Path(re.sub(r"\\(\d{3})", _unescaped, line.split()[4])) for line in table]
    tops = [top for top in Path("/").iterdir() if not _SYSTEM.fullmatch(str(top))]
    folders = [folder for path in (*needed, *named) if (folder := _nearest_folder(path))]
    places: list[Path] = []
    wanted = [top for top in tops if any(f.is_relative_to(top) for f in folders)]
    for place in (p for top in (*wanted, *folders, *tops) for p in _without_mounts(top, mounts)):
        if not any(place.is_relative_to(p) or p.is_relative_to(place) for p in places):
            places.append(place)
    del places[_MAX_MOUNTS:]
    if _is_mapped:
        # Only the user's own folders can be copied into the layer, so those get one of their own.
        inner = sorted({*map(_above_own, (*folders, Path.home()))} - {*places})
        places += [path for path in inner if any(map(path.is_relative_to, places))]
    # Their paths are about to be covered, so these are reached through descriptors.
    handles = {path: os.open(path, os.O_PATH) for path in (*shared, scratch) if path.is_dir()}
    lowers = {place: os.open(place, os.O_PATH) for place in places}
    covered: list[Path] = []
    for index, (place, lower) in enumerate(lowers.items()):
        with contextlib.suppress(OSError):
            _mount(place, lower, Path(f"/proc/self/fd/{handles[scratch]}/layer{index}"))
            covered.append(place)
        os.close(lower)
    if not all(any(map(path.is_relative_to, covered)) for path in needed):
        for place in reversed(covered):
            _call("umount2", place, _DETACH)
        return []
    for path, handle in handles.items():
        if any(map(path.is_relative_to, covered)):
            _call("mount", f"/proc/self/fd/{handle}", path, None, ctypes.c_ulong(_BIND), None)
    for name in ("rename", "replace"):
        wrap(os, name, _rename)
    return covered


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[1], 8))


def _nearest_folder(path: Path) -> Path | None:
    folder = next(filter(os.path.isdir, (path, *path.parents)))
    is_special = folder.parts[1:2] in ((), ("proc",), ("sys",), ("dev",))
    return None if is_special and not folder.is_relative_to("/dev/shm/") else folder


def _without_mounts(folder: Path, mounts: list[Path]) -> Iterator[Path]:
    """An overlay would hide what is mounted inside its folder, so such a one is taken in parts."""
    with contextlib.suppress(OSError):
        if folder.is_symlink() or not folder.is_dir() or not os.access(folder, os.X_OK):
            return
        if os.statvfs(folder).f_flag & os.ST_RDONLY and folder in mounts:
            return
        if not any(mount != folder and mount.is_relative_to(folder) for mount in mounts):
            yield folder
            return
        for child in sorted(folder.iterdir())[:_MAX_MOUNTS]:
            yield from _without_mounts(child, mounts)


def _is_own(path: Path) -> bool:
    found = path.lstat()
    return (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())


def _above_own(folder: Path) -> Path:
    return next((p for p in (folder, *folder.parents) if not p.exists() or not _is_own(p)), folder)


def _is_shared(folder: Path) -> bool:
    """As in a team's project, whose files the user may write to without owning them."""
    entries = itertools.islice(folder.iterdir(), _MAX_ENTRIES)
    return any(not _is_own(p) and not p.is_symlink() and os.access(p, os.W_OK) for p in entries)


def _mount(folder: Path, lower: int, layer: Path) -> None:
    for name in ("upper", "work"):
        (layer / name).mkdir(parents=True)
    options = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work"
    _call("mount", "overlay", folder, "overlay", ctypes.c_ulong(0), f"{options},userxattr")


def _rename(original: Any, src: Any, dst: Any, **keys: Any) -> None:
    """An overlay cannot rename a folder that was there before."""
    try:
        original(src, dst, **keys)
    except OSError as error:
        if error.errno != errno.EXDEV or not Path(src).is_dir():
            raise
        shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(src)
