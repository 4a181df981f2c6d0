"""Keeps a Python program inside the mirror, and from taking its stand-ins for the user's links."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchfit_probe.guard.mirror import stands_for
from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.hooks import wrap

# A whole word, or the value in `--out=/data`.
_ABSOLUTE = re.compile(r"^((?:[^=/]*=)?)(/[^/\0][^\0]*)$")
# These say where programs and libraries are, which a trial only reads.
_NOT_MOVED = re.compile(
    r"(\w*PATH|PYTHON\w*|VIRTUAL_ENV|CONDA\w*|CUDA_HOME|ROCM\w*|BATCHFIT\w*|TMPDIR|XDG_RUNTIME_DIR)"
)


def absolute_path_in(word: str) -> Path | None:
    return Path(match[2]) if (match := _ABSOLUTE.match(word)) else None


def placed_argument(plan: GuardPlan, word: str) -> str:
    top = str(plan.place(Path("/"))).rstrip("/")
    return _ABSOLUTE.sub(lambda match: f"{match[1]}{top}{match[2]}", word)


def names_folder(name: str, value: str) -> bool:
    """Whether a variable such as HOME, HF_HOME or OUTPUT_DIR says where the program may write.
    A password may start with a slash too, so the path's first folder must exist."""
    if not value.startswith("/") or ":" in value or _NOT_MOVED.fullmatch(name):
        return False
    is_rooted = os.path.isdir("/".join(value.split("/")[:2])) or name.endswith(("HOME", "CACHE"))
    return is_rooted and (os.path.isdir(value) or not os.path.exists(value))


def install(plan: GuardPlan) -> None:
    top, real_path = f"{plan.mirror}/", os.path.realpath

    def is_inside(path: object) -> bool:
        is_text = isinstance(path, str | os.PathLike) and isinstance(name := os.fspath(path), str)
        return is_text and f"{os.path.abspath(name)}/".startswith(top)

    def resolve(original: Any, filename: Any, **keys: Any) -> Any:
        found = original(filename, **keys)
        return str(plan.place(Path(found))) if is_inside(filename) else found

    def change_directory(original: Any, path: Any) -> None:
        is_absolute = isinstance(path, str | os.PathLike) and os.path.isabs(path)
        original(plan.place(Path(os.fsdecode(path))) if is_absolute else path)

    def set_variable(original: Any, environment: Any, name: Any, value: Any) -> None:
        if isinstance(name, str) and isinstance(value, str) and names_folder(name, value):
            value = str(plan.place(Path(value)))
        original(environment, name, value)

    def is_link(original: Any, path: Any) -> bool:
        return bool(original(path)) and not stands_for(os.fsdecode(path))

    def scan(original: Any, path: Any = ".") -> Any:
        entries = original(path)
        has_stand_ins = is_inside(path) and f"{real_path(path)}/".startswith(top)
        return _Listing(entries) if has_stand_ins else entries

    wrap(os.path, "realpath", resolve)
    wrap(os, "chdir", change_directory)
    wrap(type(os.environ), "__setitem__", set_variable)
    # `os.walk` and `rglob` do not enter a linked folder, and would miss the data in it.
    wrap(os.path, "islink", is_link)
    wrap(os, "scandir", scan)


class _Listing:
    """What `os.scandir` returns, with each stand-in shown as its original."""

    def __init__(self, entries: Any) -> None:
        self._entries, self.close = entries, entries.close

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        entry = next(self._entries)
        return _StandIn(entry) if entry.is_symlink() and stands_for(entry.path) else entry

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _StandIn:
    """A directory entry that is always followed."""

    def __init__(self, entry: os.DirEntry[str]) -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._entry, name)
        return (lambda **_: found()) if name in ("is_dir", "is_file", "stat") else found

    def __fspath__(self) -> str:
        return self._entry.path

    def is_symlink(self) -> bool:
        return False
