"""Chooses the guard, and refuses the writes that it could not undo."""

from __future__ import annotations

import contextlib
import errno
import functools
import getpass
import os
import re
import site
import tempfile
import threading
from pathlib import Path
from typing import Any

from batchfit_probe.hooks import after_import, on_audit, wrap
from batchfit_probe.scripts.guards import overlay
from batchfit_probe.scripts.guards.mirror import Mirror, forbid_other_writes
from batchfit_probe.scripts.messages import Launch, wants_mirror
from batchfit_probe.scripts.source import Script

_CACHE_VARIABLES = ["XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME"]
_CACHE_VARIABLES += ["KERAS_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]
_HOME_CACHES = (".cache", ".keras", ".triton", ".nv", "tensorflow_datasets", "Library/Caches")
_DEVICES = [Path("/dev"), Path("/proc"), Path("/sys")]
# Audit events, with the positions of the paths that they change and of a folder's descriptor.
_CHANGES_CONTENT = {"os.chmod": 2, "os.chown": 3, "os.utime": 3, "os.truncate": 9}
_CHANGES_CONTENT |= {"os.setxattr": 9, "shutil.rmtree": 1}
_CHANGES_ENTRY = {"os.mkdir": ([0], 2), "os.remove": ([0], 1), "os.rmdir": ([0], 1)}
_CHANGES_ENTRY |= {"os.rename": ([0, 1], 2), "os.symlink": ([1], 2), "os.link": ([1], 3)}


def isolate() -> None:
    if not wants_mirror():
        overlay.isolate()


class Guard:
    """From its making on, the process and its children leave the user's files as they are."""

    def __init__(self, script: Script, launch: Launch) -> None:
        argv, scratch, downloads = launch.argv, Path(launch.scratch), Path(launch.downloads)
        needed = [script.root, script.folder]
        named = [Path(os.path.realpath(match[2])) for match in map(_ABSOLUTE.match, argv) if match]
        caches = [cache for cache in _caches() if not any(p.is_relative_to(cache) for p in needed)]
        self._caches = caches
        self._busy = threading.local()
        self._mirror: Mirror | None = None
        shared = [*caches, downloads]
        covered = [] if launch.wants_mirror else overlay.cover(needed, named, shared, scratch)
        self._writable = [*covered, *shared, scratch, *_DEVICES]
        if not covered:
            self._mirror = mirror = Mirror(scratch / "mirror", [*caches, scratch, *_DEVICES])
            for folder in (*needed, *filter(os.path.isdir, named)):
                mirror.fill(folder)
            os.environ["HOME"] = str(mirror.place(Path.home()))
            os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
            forbid_other_writes(self._writable)
        self.name = "overlay" if covered else "mirror"
        self.argv = [_ABSOLUTE.sub(lambda m: f"{m[1]}{self._top()}{m[2]}", word) for word in argv]
        self._listen()

    def place(self, path: Path) -> Path:
        """Where the script sees one of the user's paths."""
        return self._mirror.place(path) if self._mirror else path

    def original(self, path: Path) -> Path:
        return self._mirror.original(path) if self._mirror else path

    def is_shared(self, path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, self._caches))

    def _top(self) -> str:
        return str(self.place(Path("/"))).rstrip("/")

    def _listen(self) -> None:
        on_audit("open", self._open)
        on_audit("sqlite3.connect", self._connect)
        for event, handle in _CHANGES_CONTENT.items():
            on_audit(event, functools.partial(self._change, "content", [0], handle))
        for event, (paths, handle) in _CHANGES_ENTRY.items():
            on_audit(event, functools.partial(self._change, "entry", paths, handle))
        after_import("h5py", lambda h5py: wrap(h5py.File, "__init__", self._open_hdf5))

    def _open(self, name: object, _mode: object, flags: int) -> None:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._prepare(name, "all" if flags & os.O_TRUNC else "content")

    def _connect(self, name: object) -> None:
        if not str(name).startswith((":memory:", "file:")) and name:
            # A database may only be read; a write to it is then refused where Landlock is.
            with contextlib.suppress(PermissionError):
                self._prepare(name, "content")

    def _open_hdf5(self, original: Any, file: Any, name: Any, mode: str = "r", **keys: Any) -> None:
        if mode != "r":
            self._prepare(name, "content")
        original(file, name, mode, **keys)

    def _change(self, what: str, paths: list[int], handle: int, *details: object) -> None:
        # Names within an open folder come from `rmtree`, whose own event was checked.
        if details[handle : handle + 1] in ((), (None,), (-1,)):
            for index in paths:
                self._prepare(details[index], what)

    def _prepare(self, name: object, what: str) -> None:
        """`what` changes: the folder's `entry`, some of the file's `content`, or `all` of it."""
        if not isinstance(name, str | bytes | os.PathLike) or getattr(self._busy, "is_set", False):
            return
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
        if any(map(path.is_relative_to, _DEVICES)):
            return
        self._busy.is_set = True
        try:
            if self._mirror and what == "all":
                self._mirror.empty(path)
            elif self._mirror:
                self._mirror.detach(path, keeps_content=what == "content")
        finally:
            self._busy.is_set = False
        real = Path(os.path.realpath(path.parent if what == "entry" else path))
        is_device = any(map(self.original(path).is_relative_to, _DEVICES))
        if not is_device and not any(map(real.is_relative_to, self._writable)):
            fix = "give the script that path as an argument, or make it relative"
            message = f"batchfit cannot undo a write there, so it was refused; {fix}"
            raise PermissionError(errno.EACCES, message, str(path))


# A whole word, or the value in `--out=/data`.
_ABSOLUTE = re.compile(r"^((?:[^=/]*=)?)(/[^/\0][^\0]*)$")


def _caches() -> list[Path]:
    """Downloads, compiled kernels and bytecode, which a trial adds to as a real run would."""
    with contextlib.suppress(KeyError, OSError):
        kernels = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
        for folder in (Path.home() / ".cache", kernels):
            folder.mkdir(exist_ok=True)
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kernels))
    folders = [*map(os.environ.get, _CACHE_VARIABLES), *site.getsitepackages()]
    folders += [str(Path.home() / name) for name in _HOME_CACHES]
    return [Path(f).resolve() for f in dict.fromkeys(folders) if f and Path(f).is_dir()]
