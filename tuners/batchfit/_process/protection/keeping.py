"""Carries downloads and compiled kernels from one trial to the next, so that a job makes them once.

All else must go: a program would resume from its own checkpoint, or refuse to overwrite it.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from batchfit._process.protection.caches import Cache
from batchfit._scratch import remove
from batchfit_probe.guard import marks
from batchfit_probe.guard.mirror import Mirror, stands_for
from batchfit_probe.guard.plan import FileChange, GuardPlan

# New files that a program's start-up wrote after a request are a download if those in one folder
# add up to this. Logs and settings do not.
_DOWNLOAD_BYTES = 128 * 1024
_UNFINISHED = (".lock", ".incomplete", ".partial", ".tmp")
_NEVER = 2**63


class _File(NamedTuple):
    """One that lies in a layer or among the kept files, with the path that it has for the user."""

    path: Path
    original: Path
    status: os.stat_result


class Keeping:
    """The kept files lie in `plan.kept`, and each trial gets hard links to them."""

    def __init__(self, plan: GuardPlan, caches: list[Cache]) -> None:
        self._plan, self._caches = plan, caches
        self._downloads: set[Path] = set()
        self._fetched: set[Path] = set()
        self._keeps_downloads = True
        # Set while a probe runs whose job is to prepare the data for all the others.
        self.wants_everything = False

    def show_in(self, mirror: Mirror) -> None:
        """An overlay links them by itself, as it is mounted."""
        folders: dict[Path, Path] = {}
        for file in _files(self._plan.kept):
            if (parent := file.original.parent) not in folders:
                placed = str(self._plan.place(parent) / "_")
                folders[parent] = Path(mirror.prepare(placed, FileChange.CREATE)).parent
                folders[parent].mkdir(parents=True, exist_ok=True)
            _link(file.path, folders[parent] / file.original.name)

    def collect(self) -> None:
        """From the trial that has just ended."""
        plan, everything, self.wants_everything = self._plan, self.wants_everything, False
        started, requested, loaded, settled = (
            marks.time_of(plan, name)
            for name in (marks.STARTED, marks.REQUESTED, marks.LOADED, marks.SETTLED)
        )
        for file in _files(plan.kept):
            # The trial wrote to it through the link, and may have been stopped halfway.
            is_final_at = settled if everything or self._is_cached(file.original) else loaded
            if file.status.st_mtime_ns >= (is_final_at or started or 0):
                file.path.unlink()
        saved, downloads = {*map(Path, plan.journal.read("saved"))}, []
        for file in (file for layer in plan.layers.iterdir() for file in _files(layer)):
            written = file.status.st_ctime_ns
            is_fetched = written >= (requested or _NEVER) and plan.place(file.original) not in saved
            if everything or self._is_cached(file.original):
                if written <= (settled or 0) and not _is_copy(file):
                    self._keep(file)
                    self._fetched |= {file.original} if is_fetched else set()
            elif is_fetched and written < (loaded or 0) and not os.path.lexists(file.original):
                downloads.append(file)
        for file in _in_large_groups(downloads) if self._keeps_downloads else ():
            self._keep(file)
            self._downloads.add(file.original)

    def forget_downloads(self) -> bool:
        """For a program that fails on finding them. Returns whether there were any."""
        downloads, self._downloads, self._keeps_downloads = self._downloads, set(), False
        for original in downloads:
            remove(kept := self._kept(original))
            with contextlib.suppress(OSError):
                os.removedirs(kept.parent)
        return bool(downloads)

    def add_to_real_caches(self) -> None:
        """Models and data sets that were downloaded. Nothing is replaced."""
        # A link comes after the file that it leads to.
        for original in sorted(self._fetched, key=lambda path: self._kept(path).is_symlink()):
            if self._is_lasting(original) and not os.path.lexists(original):
                with contextlib.suppress(OSError):  # the real run will then download it
                    _add(self._kept(original), original)

    def _kept(self, original: Path) -> Path:
        return self._plan.kept / original.relative_to("/")

    def _keep(self, file: _File) -> None:
        with contextlib.suppress(OSError):
            (kept := self._kept(file.original)).parent.mkdir(parents=True, exist_ok=True)
            _link(file.path, kept)

    def _is_cached(self, original: Path) -> bool:
        text = str(original)
        return "/__pycache__/" in text or any(text.startswith(f"{c.folder}/") for c in self._caches)

    def _is_lasting(self, original: Path) -> bool:
        patterns = (f"{re.escape(str(c.folder))}/{c.lasting}" for c in self._caches if c.lasting)
        is_download = any(re.fullmatch(pattern, str(original)) for pattern in patterns)
        return is_download and original.suffix not in _UNFINISHED


def _files(top: Path) -> Iterator[_File]:
    """Files, and links that the program made. An overlay marks a removal with a device."""
    folders = [] if top.is_symlink() else [top]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
                elif not stands_for(entry.path) if entry.is_symlink() else entry.is_file():
                    original = Path(entry.path.removeprefix(str(top)))
                    yield _File(Path(entry), original, entry.stat(follow_symlinks=False))


def _is_copy(file: _File) -> bool:
    """Whether it only repeats the user's own file."""
    with contextlib.suppress(OSError):
        real, own = file.original.lstat(), file.status
        is_same = (real.st_size, real.st_mtime_ns) == (own.st_size, own.st_mtime_ns)
        return is_same or (stat.S_ISLNK(real.st_mode) and stat.S_ISLNK(own.st_mode))
    return False


def _in_large_groups(files: list[_File]) -> Iterator[_File]:
    """A group is a new folder with all that is in it. A large file, such as an archive, also takes
    along what is new beside it."""
    groups: defaultdict[Path, list[_File]] = defaultdict(list)
    tops: dict[Path, Path] = {}
    for file in files:
        if (parent := file.original.parent) not in tops:
            new = [folder for folder in file.original.parents if not folder.exists()]
            tops[parent] = new[-1] if new else parent
        groups[tops[parent]].append(file)
    large = {
        top for top, own in groups.items() if sum(f.status.st_size for f in own) >= _DOWNLOAD_BYTES
    }
    for top, own in groups.items():
        if top in large or (top.parent in large and not top.exists()):
            yield from own


def _link(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    else:
        target.hardlink_to(source)


def _add(source: Path, target: Path) -> None:
    """Whole or not at all, and never over a file that has appeared meanwhile."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        if not (link := source.readlink()).is_absolute() and (target.parent / link).exists():
            target.symlink_to(link)
        return
    spare = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        shutil.move(source, spare)
        target.hardlink_to(spare)
    finally:
        spare.unlink(missing_ok=True)
