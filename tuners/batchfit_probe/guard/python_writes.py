"""Hears of each change to a file that Python is about to make, and of the usual native ones."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import urllib.parse
from collections.abc import Callable
from typing import Any

from batchfit_probe.guard.plan import FileChange
from batchfit_probe.hooks import after_import, on_audit, wrap

Listener = Callable[[str, FileChange], None]

# Audit events. For each path that one changes: its position, that of its folder's descriptor, and
# the change.
_EVENTS: dict[str, list[tuple[int, int | None, FileChange]]] = {
    "os.chmod": [(0, 2, FileChange.EDIT)],
    "os.chown": [(0, 3, FileChange.EDIT)],
    "os.utime": [(0, 3, FileChange.EDIT)],
    "os.truncate": [(0, None, FileChange.EDIT)],
    "os.setxattr": [(0, None, FileChange.EDIT)],
    "os.removexattr": [(0, None, FileChange.EDIT)],
    "os.chdir": [(0, None, FileChange.ENTER)],
    "os.mkdir": [(0, 2, FileChange.CREATE)],
    "os.remove": [(0, 1, FileChange.REMOVE)],
    "os.rmdir": [(0, 1, FileChange.EDIT)],
    "os.rename": [(0, 2, FileChange.REMOVE), (1, 3, FileChange.REPLACE)],
    "os.symlink": [(1, 2, FileChange.CREATE)],
    "os.link": [(0, 2, FileChange.REMOVE), (1, 3, FileChange.CREATE)],
}
# Functions that save from native code: module, name, and the path's position and keyword.
_SAVERS = [
    ("torch", "save", 1, "f"),
    ("torch.jit", "save", 1, "f"),
    ("safetensors.torch", "serialize_file", 1, "filename"),
    ("safetensors.numpy", "serialize_file", 1, "filename"),
]
_MACOS_GET_PATH = 50


def change_by_open(flags: int) -> FileChange | None:
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return FileChange.CREATE
    if flags & os.O_TRUNC:
        return FileChange.OVERWRITE
    if flags & os.O_ACCMODE != os.O_RDONLY:
        return FileChange.EDIT
    return FileChange.CREATE if flags & os.O_CREAT else None


def is_moot(path: str, change: FileChange) -> bool:
    """Whether the call will fail by itself, as `mkdir` of a folder that exists does."""
    if change in (FileChange.CREATE, FileChange.REMOVE):
        return os.path.lexists(path) == (change is FileChange.CREATE)
    return False


def listen(listener: Listener) -> None:
    """`listener` gets an absolute path, and may raise to stop the change."""
    busy = threading.local()

    def hear(name: object, change: FileChange | None, folder: int | None = None) -> None:
        if change is None or getattr(busy, "is_set", False):
            return
        busy.is_set = True
        try:
            if (path := _absolute(name, folder)) and not is_moot(path, change):
                listener(path, change)
        finally:
            busy.is_set = False

    def on_event(targets: list[tuple[int, int | None, FileChange]], *details: Any) -> None:
        for path, folder, change in targets:
            hear(details[path], change, None if folder is None else details[folder])

    def on_open(name: object, _mode: object, flags: int) -> None:
        if not isinstance(name, int):
            hear(name, change_by_open(flags))

    def open_hdf5(
        original: Any, file: Any, name: Any, mode: str = "r", *rest: Any, **keys: Any
    ) -> None:
        if mode != "r":
            hear(name, FileChange.OVERWRITE if mode == "w" else FileChange.EDIT)
        original(file, name, mode, *rest, **keys)

    on_audit("open", on_open)
    for event, targets in _EVENTS.items():
        on_audit(event, functools.partial(on_event, targets))
    after_import("h5py", lambda h5py: wrap(h5py.File, "__init__", open_hdf5))
    on_save(lambda path: hear(path, FileChange.OVERWRITE))


def on_save(listener: Callable[[str], None]) -> None:
    """`listener` gets the absolute path of each checkpoint that is about to be saved."""

    def watch(name: str, position: int, keyword: str, module: Any) -> None:
        def save(original: Any, *args: Any, **keys: Any) -> Any:
            file = args[position] if len(args) > position else keys.get(keyword)
            if path := _absolute(getattr(file, "name", None) if hasattr(file, "write") else file):
                listener(path)
            return original(*args, **keys)

        wrap(module, name, save)

    for module, name, position, keyword in _SAVERS:
        after_import(module, functools.partial(watch, name, position, keyword))


def touch_before_use() -> None:
    """SQLite resolves links before it opens a file, and `rmtree` refuses them. Setting a path's
    times to what they are is a change that the guard answers with a private copy."""

    def touch(name: object, *_: object) -> None:
        with contextlib.suppress(OSError):  # the change itself is refused later, if there is one
            if (path := _absolute(name)) and os.path.exists(path):
                found = os.stat(path)
                os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
            elif path:
                os.utime(os.path.dirname(path))

    def connect(database: Any) -> None:
        if (name := os.fsdecode(database)).startswith("file:"):
            address = urllib.parse.urlsplit(name)
            is_only_read = any(w in address.query for w in ("mode=ro", "memory", "immutable=1"))
            name = "" if is_only_read else urllib.parse.unquote(address.path)
        if name not in ("", ":memory:"):
            touch(name)

    on_audit("shutil.rmtree", touch)
    on_audit("sqlite3.connect", connect)


def _absolute(name: object, folder: int | None = None) -> str | None:
    if isinstance(name, int):
        return _path_of(name)
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    if os.path.isabs(path := os.fsdecode(name)):
        return path
    return os.path.join(os.getcwd() if folder is None or folder < 0 else _path_of(folder), path)


def _path_of(descriptor: int) -> str:
    import fcntl  # Windows lacks it, and must get as far as being told so

    if sys.platform != "darwin":
        return f"/proc/self/fd/{descriptor}"
    with contextlib.suppress(OSError):
        return os.fsdecode(fcntl.fcntl(descriptor, _MACOS_GET_PATH, bytes(1024)).rstrip(b"\0"))
    return "/dev/null"  # shared memory and pipes have no path
