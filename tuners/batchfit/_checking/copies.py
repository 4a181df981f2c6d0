"""Copies of a repository, at a revision or as it is now, in which the untracked data is there too.

Both sides of a check run in one. Code is really copied, since Python follows a link to find a
script's neighbours. Large files and data folders are links, which only a file guard protects.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from batchfit._errors import SpecError
from batchfit._process.git import GitError, git

_LARGEST_COPIED = 2**20
_CODE = (".py", ".ipynb")
# An untracked folder with more entries holds data, even if a script lies among them.
_MOST_ENTRIES = 1000
# How many folders above the repository are rebuilt, for paths such as `../data`.
_LEVELS = 2
_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


def repository_of(folder: Path) -> Path:
    try:
        return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        fix = "run the check in your project's repository"
        raise SpecError([("against", f"{folder} has no git history ({error}); {fix}")]) from None


def commit_of(repository: Path, revision: str) -> str:
    words = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    try:
        return git(repository, *words).decode().strip()
    except (GitError, ValueError):
        cause = f"{revision!r} is no branch, tag or commit in {repository}"
        fix = "check the name; in CI, fetch it first and name it as origin/BRANCH"
        raise SpecError([("against", f"{cause}; {fix}")]) from None


class Copy:
    """`commit` is None for the working tree. The paths in `needed` are never behind a link."""

    def __init__(
        self, repository: Path, commit: str | None, folder: Path, needed: Collection[Path]
    ) -> None:
        self.repository, self._needed = repository, needed
        above = repository.parents[:_LEVELS]
        self._outermost, self._folder = above[-1] if above else repository, folder
        self.top = self.place(repository)
        # The working tree's files that are not as they are here.
        self.changed: set[Path] = set()
        self.untracked_code: set[Path] = set()
        self.top.mkdir(parents=True)
        for parent in above:
            with contextlib.suppress(PermissionError):
                for neighbour in parent.iterdir():
                    self._link(neighbour)
        try:
            self._fill(repository, commit)
        except GitError as error:
            raise SpecError([("against", f"its files cannot be read: {error}")]) from None

    def holds(self, path: Path) -> bool:
        """Whether it is one of the copy's own, and not reached through a neighbour's link."""
        is_above = self.repository.is_relative_to(path) and path.is_relative_to(self._outermost)
        return is_above or path.is_relative_to(self.repository)

    def place(self, path: Path) -> Path:
        return self._folder / path.relative_to(self._outermost)

    def inward(self, text: str) -> str:
        """With each path of the repository pointing into the copy."""
        pattern = rf"(?<![\w./-]){re.escape(str(self.repository))}(?![\w.-])"
        return re.sub(pattern, lambda _: str(self.top), text)

    def outward(self, text: str) -> str:
        """With the paths that the user knows."""
        return text.replace(str(self._folder), str(self._outermost).rstrip("/"))

    def _fill(self, repository: Path, commit: str | None) -> None:
        if commit:
            self._fill_from(repository, commit)
        else:
            for name in _names(git(repository, "ls-files", "-z")):
                self._bring_tracked(repository / name)
        self._link(repository / ".git")
        for name in _names(git(repository, "ls-files", "-z", "--others", "--directory")):
            self._bring_untracked(repository / name)

    def _fill_from(self, repository: Path, commit: str) -> None:
        # Unlike `git diff`, this never writes the index. It also lists merely touched files.
        differing = set(_names(git(repository, "diff-index", "-z", "--name-only", commit, "--")))
        for entry in _names(git(repository, "ls-tree", "-rz", commit)):
            about, _, name = entry.partition("\t")
            (mode, _, blob), path = about.split(), repository / name
            if name not in differing:
                self._bring_tracked(path)
                continue
            differing.remove(name)
            (place := self.place(path)).parent.mkdir(parents=True, exist_ok=True)
            if mode == _LINK:
                place.symlink_to(os.fsdecode(git(repository, "cat-file", "blob", blob)))
            elif mode != _SUBMODULE:
                content = git(repository, "cat-file", "--filters", f"--path={name}", blob)
                place.write_bytes(content)
                place.chmod(0o755 if mode == _EXECUTABLE else 0o644)
                if not path.is_file() or path.read_bytes() != content:
                    self.changed.add(path)
            elif (path / ".git").exists():
                place.mkdir()
                self._fill(path, blob)
        self.changed |= {repository / name for name in differing}

    def _bring_tracked(self, path: Path) -> None:
        if path.is_symlink() or path.is_file():
            self._bring_file(path)
        elif (path / ".git").exists():
            self.place(path).mkdir(parents=True, exist_ok=True)
            self._fill(path, None)

    def _bring_untracked(self, path: Path) -> None:
        place = self.place(path)
        # What the revision has under that name, or on the way to it, stays.
        on_the_way = itertools.takewhile(self.top.__ne__, [place, *place.parents])
        if path.name == "__pycache__" or any(p.is_symlink() or p.is_file() for p in on_the_way):
            return
        if path.is_symlink() or not path.is_dir():
            self.untracked_code.update([path] if path.name.endswith(_CODE) else ())
            self._bring_file(path)
        elif place.is_dir() or self._holds_code(path):
            place.mkdir(parents=True, exist_ok=True)
            for entry in path.iterdir():
                self._bring_untracked(entry)
        else:
            self._link(path)

    def _holds_code(self, folder: Path) -> bool:
        if any(path.is_relative_to(folder) for path in self._needed):
            return True
        with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MOST_ENTRIES)]
            return len(names) < _MOST_ENTRIES and any(name.endswith(_CODE) for name in names)
        return False

    def _bring_file(self, path: Path) -> None:
        (place := self.place(path)).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(place):
            return
        if path.is_symlink():
            place.symlink_to(self.inward(str(path.readlink())))
        elif path.is_file() and os.access(path, os.R_OK) and _is_worth_copying(path):
            shutil.copy2(path, place)
        else:
            place.symlink_to(path)

    def _link(self, path: Path) -> None:
        (place := self.place(path)).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            place.symlink_to(path)


def _is_worth_copying(path: Path) -> bool:
    return path.name.endswith(_CODE) or path.stat().st_size <= _LARGEST_COPIED


def _names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
