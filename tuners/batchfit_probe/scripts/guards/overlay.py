"""Linux's guard: in the probe's own mount namespace, writes land in a layer above the files."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchfit_probe.scripts.hooks import wrap

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x1000, 0x4000, 0x40000, 2
# The system's own folders. They are covered only as far as the script is pointed into them.
_SYSTEM = re.compile(r"/(proc|sys|dev|run|boot|etc|usr|var|snap|s?bin|lib\w*|lost\+found)")
_MAX_MOUNTS = 64

_is_isolated = False


def _call(name: str, *args: object) -> None:
    words = (os.fsencode(arg) if isinstance(arg, str | Path) else arg for arg in args)
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*words):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def isolate() -> None:
    """Enter the namespace where that is permitted. It must happen before any thread starts."""
    global _is_isolated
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
    if not _is_isolated:
        return []
    table = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    mounts = [Path(re.sub(r"\\(\d{3})", _unescaped, line.split()[4])) for line in table]
    tops = [top for top in Path("/").iterdir() if not _SYSTEM.fullmatch(str(top))]
    folders = [folder for path in (*needed, *named) if (folder := _nearest_folder(path))]
    # What lies in the way is reached through descriptors, since its path is about to be covered.
    handles = {path: os.open(path, os.O_PATH) for path in (*shared, scratch) if path.is_dir()}
    layers = Path(f"/proc/self/fd/{handles[scratch]}")
    covered: list[Path] = []
    wanted = [top for top in tops if any(f.is_relative_to(top) for f in folders)]
    for folder in (f for top in (*wanted, *folders, *tops) for f in _without_mounts(top, mounts)):
        is_new = not any(folder.is_relative_to(c) or c.is_relative_to(folder) for c in covered)
        if is_new and len(covered) < _MAX_MOUNTS:
            with contextlib.suppress(OSError):
                _mount(folder, layers / f"layer{len(os.listdir(layers))}")  # noqa: PTH208
                covered.append(folder)
    if not all(any(map(path.is_relative_to, covered)) for path in needed):
        for folder in covered:
            _call("umount2", folder, _DETACH)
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
        if folder.is_symlink() or not folder.is_dir():
            return
        if not any(mount != folder and mount.is_relative_to(folder) for mount in mounts):
            yield folder
            return
        for child in sorted(folder.iterdir())[:_MAX_MOUNTS]:
            yield from _without_mounts(child, mounts)


def _mount(folder: Path, layer: Path) -> None:
    for name in ("upper", "work"):
        (layer / name).mkdir(parents=True)
    lower = os.open(folder, os.O_PATH)
    try:
        options = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work"
        _call("mount", "overlay", folder, "overlay", ctypes.c_ulong(0), f"{options},userxattr")
    finally:
        os.close(lower)


def _rename(original: Any, src: Any, dst: Any, **keys: Any) -> None:
    """An overlay cannot rename a folder that was there before."""
    try:
        original(src, dst, **keys)
    except OSError as error:
        if error.errno != errno.EXDEV or not Path(src).is_dir():
            raise
        shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(src)
