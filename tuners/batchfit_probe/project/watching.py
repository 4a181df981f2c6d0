"""Notes what an answer rests on: the user's code, the files that it reads and the folders that it
lists. Scripts and `python:` factories are watched alike."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

from batchfit_probe.hooks import on_audit
from batchfit_probe.project.files import SAMPLES
from batchfit_probe.project.packages import module_files
from batchfit_probe.project.places import Places
from batchfit_probe.project.read_files import ReadFiles, without_numbers

SMALL_BYTES = 16 * 2**20
# Enough for a folder of 1,000 classes, for training and for validation.
_MOST_FOLDERS = 2048
_MOST_WRITTEN = 10_000
# They list folders to find code, which is known by its content.
_FINDING_CODE = (
    "importlib",
    "_frozen_importlib",
    "pkgutil",
    "pkg_resources",
    "site",
    "batchfit_probe.project",
)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class Watch:
    """Its lists hold names for `files.digest`, by their paths from the root."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._modules_before = {name.partition(".")[0] for name in sys.modules}
        self._read = ReadFiles()
        self._named: set[str] = set()
        self._listed: set[str] = set()
        self._written: set[str] = set()
        self._written_folders: set[str] = set()
        # What is read from these afterwards is the trial's own.
        self._replaced: set[str] = set()
        self._pid = os.getpid()
        self._from_workers: int | None = None
        self._branch_of = functools.lru_cache(maxsize=4096)(self._branch)

    def start(self, arguments: Iterable[str]) -> None:
        """Reads by native code cannot be seen, so the files that `arguments` name count too."""
        for word in arguments:
            with contextlib.suppress(OSError, ValueError):
                if Path(word).is_file():
                    self._named.add(self._places.real(word))
        # Forked loader workers inherit it, and write the paths that they read to it.
        with tempfile.TemporaryFile() as file:
            self._from_workers = os.dup(file.fileno())
        on_audit("open", self._opened)
        on_audit("os.rename", self._renamed)
        on_audit("os.mkdir", self._made_folder)
        on_audit("os.listdir", self._listing)
        on_audit("os.scandir", self._listing)

    def inputs(self, any_size_in_project: bool = False) -> set[str]:
        """The small files that were read, those that arguments name, and the listed folders."""
        self._take_workers_reads()
        read = {
            path
            for path in self._read
            if self._places.is_users(path) and not self._places.is_temporary(path)
            if _is_small(path) or (any_size_in_project and self._places.in_project(path))
        }
        return self._names([*read, *(self._named - self._written), *self._listings(read)])

    def rewritten(self) -> set[str]:
        """Those that the code read and also wrote, so that a real run of it changes them."""
        return self._names(self._written.intersection(self._read))

    def modules(self, beside_project: bool = True) -> set[str]:
        """The files of the user's modules; beside the project, those imported while watching."""
        places, found = self._places, []
        for name, file in module_files().items():
            if "-packages/" in file or not file.startswith("/"):
                continue
            path, is_new = places.real(file), name.partition(".")[0] not in self._modules_before
            is_beside = beside_project and is_new and places.is_users(path)
            if places.in_project(path) or (is_beside and not places.is_temporary(path)):
                found.append(path)
        return self._names(set(found) - self._replaced)

    def _names(self, paths: Iterable[str]) -> set[str]:
        return {_as_text(self._places.name(path)) for path in paths}

    def _listings(self, read: set[str]) -> Iterator[str]:
        """A folder that the code writes to holds its logs. The root and the folders beside the
        project also hold other work, so there only the kinds of file that were read count."""
        for folder in self._listed - self._written_folders:
            if _NOT_UTF8.search(folder):
                continue
            if folder != self._places.root and self._places.in_project(folder):
                yield f"{folder}/*"
            else:
                files = (Path(path.replace(SAMPLES, "_")) for path in read)
                kinds = {file.suffix for file in files if str(file.parent) == folder}
                yield from (f"{folder}/*{kind}" for kind in kinds - {"", ".py"})

    def _branch(self, folder: str) -> str | None:
        """See `ReadFiles`. None for a folder whose files do not count."""
        if not self._places.is_users(folder):
            return None
        shared, rest = self._places.branch(folder)
        return f"{shared}/{without_numbers(rest[0])}" if rest else ""

    def _real(self, name: object) -> str | None:
        if isinstance(name, str | bytes | os.PathLike):
            with contextlib.suppress(OSError, ValueError):  # the working folder may be gone
                return self._places.real(os.fsdecode(name))
        return None

    def _opened(self, name: object, _mode: object, flags: int) -> None:
        if (path := self._real(name)) is None:
            return
        if (branch := self._branch_of(path.rpartition("/")[0])) is None and path not in self._named:
            return
        access, is_replaced = flags & os.O_ACCMODE, bool(flags & (os.O_TRUNC | os.O_EXCL))
        if access != os.O_RDONLY and not _is_within_a_listener():
            self._wrote(path, is_replaced)
        if access == os.O_WRONLY or path in self._replaced or branch is None:
            return
        if self._read.lacks(path, branch) and not _is_within_a_listener():
            self._read.add(path, branch)
            if os.getpid() != self._pid and self._from_workers is not None:
                with contextlib.suppress(OSError):
                    os.write(self._from_workers, os.fsencode(path) + b"\0")

    def _renamed(self, _source: object, target: object, *_: object) -> None:
        if (path := self._real(target)) and not _is_within_a_listener():
            self._wrote(path, is_replaced=True)

    def _wrote(self, path: str, is_replaced: bool) -> None:
        if len(self._written) < _MOST_WRITTEN:
            self._written.add(path)
            self._written_folders.add(path.rpartition("/")[0])
            if is_replaced:
                self._replaced.add(path)

    def _made_folder(self, name: object, *_: object) -> None:
        path = self._real(name)
        if path and self._places.is_users(path) and not _is_within_a_listener():
            self._written_folders.add(path.rpartition("/")[0])

    def _listing(self, name: object) -> None:
        if len(self._listed) >= _MOST_FOLDERS or not (path := self._real(name or ".")):
            return
        caller = sys._getframe(2).f_globals.get("__name__", "")
        is_users = not caller.startswith(_FINDING_CODE) and self._places.is_users(path)
        if is_users and not _is_within_a_listener():
            self._listed.add(path)

    def _take_workers_reads(self) -> None:
        if (descriptor := self._from_workers) is None:
            return
        written = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        for path in map(os.fsdecode, written.split(b"\0")[:-1]):
            branch = self._branch_of(path.rpartition("/")[0])
            if branch is not None and self._read.lacks(path, branch):
                self._read.add(path, branch)


def _is_within_a_listener() -> bool:
    """Called by a listener: whether another listener caused the event, as the file guard does
    when it copies a file."""
    frame: FrameType | None = (dispatcher := sys._getframe(2)).f_back
    while frame and frame.f_code is not dispatcher.f_code:
        frame = frame.f_back
    return frame is not None


def _is_small(path: str) -> bool:
    """True also of a pattern, and of a file that the trial has since removed."""
    with contextlib.suppress(OSError):
        found = Path(path).stat()
        return stat.S_ISREG(found.st_mode) and found.st_size <= SMALL_BYTES
    return True


def _as_text(name: str) -> str:
    """A report cannot hold a name that is not UTF-8, so a pattern stands for such a file."""
    if not _NOT_UTF8.search(name):
        return name
    *folders, last = name.split("/")
    ending = Path(last.replace(SAMPLES, "_")).suffix
    parts = ["*" if _NOT_UTF8.search(part) else part for part in folders]
    return "/".join([*parts, SAMPLES + ("" if _NOT_UTF8.search(ending) else ending)])
