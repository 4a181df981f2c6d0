"""The fallback guard: the script runs in a tree of links that become copies when written to."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import struct
import sys
from pathlib import Path

# Native code and shells write without notice, so small files near the script are copied at once.
_SMALL_BYTES, _COPIED_BYTES = 2**20, 64 * 2**20
_SMALL_FOLDER, _MAX_ENTRIES = 200, 2000

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
# Landlock's rights to write, remove and make files; by version, also to move and to truncate them.
_WRITES = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


class Mirror:
    """Every path has its counterpart under `top`. `shared` folders stay links."""

    def __init__(self, top: Path, shared: list[Path]) -> None:
        self._top, self._shared = top, shared
        self._entries = self._bytes = 0
        top.symlink_to("/")
        self._unfold(top)

    def place(self, path: Path) -> Path:
        return self._top / path.relative_to("/")

    def original(self, path: Path) -> Path:
        return "/" / path.relative_to(self._top) if path.is_relative_to(self._top) else path

    def fill(self, folder: Path) -> None:
        """Copy what is small in and under a folder."""
        self.detach(self.place(folder) / "_", keeps_content=False)
        folders = [self.place(folder)] if self.place(folder).is_dir() else []
        for current in folders:
            for entry in sorted(current.iterdir()) if not current.is_symlink() else ():
                with contextlib.suppress(OSError):
                    folders += [entry] if self._fill_entry(entry) else []

    def _fill_entry(self, entry: Path) -> bool:
        """Whether it is a folder to go on in."""
        self._entries += 1
        is_code = entry.suffix == ".py"
        if not self._is_link(entry) or (self._entries > _MAX_ENTRIES and not is_code):
            return False
        if entry.is_dir():
            is_small = len(os.listdir(entry)) <= _SMALL_FOLDER  # noqa: PTH208
            if is_wanted := is_small and not entry.name.startswith((".", "__pycache__")):
                self._unfold(entry)
            return is_wanted
        size = entry.stat().st_size
        if is_code or (size <= _SMALL_BYTES and self._bytes < _COPIED_BYTES):
            self._bytes += size
            self._copy(entry)
        return False

    def detach(self, path: Path, keeps_content: bool) -> None:
        """Make a write to `path` miss the original."""
        if not path.is_relative_to(self._top):
            return
        for folder in reversed(path.parents):
            if self._is_link(folder) and folder.is_dir():
                self._unfold(folder)
        if keeps_content and self._is_link(path):
            self._unfold(path) if path.is_dir() else self._copy(path)

    def empty(self, path: Path) -> None:
        """For a file that is about to be overwritten, which is not worth copying."""
        self.detach(path, keeps_content=False)
        if self._is_link(path) and path.is_file():
            path.unlink()
            path.touch()

    def _is_link(self, path: Path) -> bool:
        if not path.is_relative_to(self._top) or not path.is_symlink():
            return False
        original = self.original(path)
        is_shared = any(map(original.is_relative_to, self._shared))
        return path.readlink() == original and not is_shared

    def _unfold(self, link: Path) -> None:
        original = self.original(link)
        names = os.listdir(original)  # noqa: PTH208
        link.unlink()
        link.mkdir()
        for name in names:
            (link / name).symlink_to(original / name)

    def _copy(self, link: Path) -> None:
        if link.is_file():
            link.unlink()
            shutil.copy2(self.original(link), link)


def forbid_other_writes(folders: list[Path]) -> None:
    """With Landlock, where Linux has it, native code cannot write through a link either."""
    if sys.platform != "linux":
        return
    libc, word = ctypes.CDLL(None), ctypes.c_long
    if (version := libc.syscall(word(_CREATE_RULESET), None, word(0), word(1))) < 1:
        return
    rights = _WRITES[min(version, 3)]
    rules = libc.syscall(word(_CREATE_RULESET), struct.pack("Q", rights), word(8), word(0))
    for folder in filter(os.path.isdir, folders):
        handle = os.open(folder, os.O_PATH)
        rule = struct.pack("=Qi", rights, handle)
        libc.syscall(word(_ADD_RULE), word(rules), word(1), rule, word(0))
        os.close(handle)
    libc.prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0))
    libc.syscall(word(_RESTRICT_SELF), word(rules), word(0))
