"""The files that a patch may change, as the job first read them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from batchfit._patches.making import unified_diff
from batchfit._process.sources.documents import Assignments, Json, Toml, Yaml
from batchfit._process.sources.notebook import Notebook
from batchfit._process.sources.python import PythonFile
from batchfit._process.sources.text import Edit, SourceFile

# Such a file is usually data, so it counts only where the command line names it.
_SETTINGS_IF_PASSED = (".conf", ".data", ".properties", ".txt")
_KINDS: dict[str, type[SourceFile]] = {
    ".py": PythonFile,
    ".ipynb": Notebook,
    **dict.fromkeys((".yaml", ".yml"), Yaml),
    **dict.fromkeys((".json", ".jsonc"), Json),
    ".toml": Toml,
    **dict.fromkeys((".ini", ".cfg", ".gin", ".env", *_SETTINGS_IF_PASSED), Assignments),
}
# A larger document, or one among more, is data.
_LARGEST_DOCUMENT_BYTES, _MOST_DOCUMENTS = 256 * 1024, 64


class ProjectFiles:
    """Only those that lie within the root, once links are followed. A service has checked the root,
    so no other file can be changed or shown through it."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))
        self._files: dict[str, SourceFile] = {}
        # Why a file that the program uses cannot be changed, by its name.
        self.unusable: dict[str, str] = {}

    @property
    def all(self) -> list[SourceFile]:
        return list(self._files.values())

    @property
    def python(self) -> list[PythonFile]:
        return [file for file in self.all if isinstance(file, PythonFile)]

    def add(self, names: Iterable[str | Path], argv: Sequence[str] = ()) -> None:
        """Passes over what is no code and no settings file."""
        passed = {os.path.realpath(self._root / word.rpartition("=")[2]) for word in argv}
        for name in map(str, names):
            is_usually_data = name.lower().endswith(_SETTINGS_IF_PASSED)
            if is_usually_data and os.path.realpath(self._root / name) not in passed:
                continue
            kind = _kind_of(name)
            is_data = kind and not issubclass(kind, PythonFile) and not self._is_settings(name)
            if kind and not is_data:
                try:
                    self.read(name)
                except ValueError as error:
                    self.unusable[os.path.relpath(self._root / name, self._root)] = str(error)

    def read(self, name: str) -> SourceFile:
        """Raises a ValueError, whose message is a clause about the file."""
        path = Path(os.path.realpath(self._root / name))
        if not path.is_relative_to(self._root):
            raise ValueError(f"it lies outside {self._root}; tune from a folder above both")
        own, kind = str(path.relative_to(self._root)), _kind_of(name)
        if own not in self._files:
            if kind is None:
                raise ValueError(f"its name ends in none of {', '.join(_KINDS)}")
            try:
                file = kind(own, path.read_bytes())
                file.scalars  # noqa: B018  (it is parsed here)
            except OSError as error:
                raise ValueError(f"it cannot be read ({error.strerror})") from error
            except (ValueError, RecursionError) as error:
                raise ValueError(f"it cannot be parsed ({str(error)[:200]})") from error
            self._files[own] = file
        return self._files[own]

    def python_file(self, name: str) -> PythonFile | None:
        with contextlib.suppress(ValueError):
            return file if isinstance(file := self.read(name), PythonFile) else None
        return None

    def patched(self, edits: Sequence[Edit]) -> dict[str, bytes]:
        """The new content of each file that they change. An edit that is given twice, such as an
        import that two changes need, is made once."""
        names = sorted({edit.file for edit in edits})
        own = {name: [e for e in dict.fromkeys(edits) if e.file == name] for name in names}
        return {name: self._files[name].edited(own[name]) for name in names}

    def patch(self, edits: Sequence[Edit]) -> str | None:
        """Raises a ValueError with the reason why no patch can hold them."""
        changed = self.patched(edits).items()
        return "".join(unified_diff(n, self._files[n].content, new) for n, new in changed) or None

    def _is_settings(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            is_small = (self._root / name).stat().st_size <= _LARGEST_DOCUMENT_BYTES
            return is_small and len(self._files) - len(self.python) < _MOST_DOCUMENTS
        return False


def _kind_of(name: str) -> type[SourceFile] | None:
    return None if "*" in name else _KINDS.get(Path(name).suffix.lower() or Path(name).name)
