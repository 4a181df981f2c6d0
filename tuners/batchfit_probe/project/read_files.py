"""The files that were read, in a space that does not grow with a dataset.

Many like files are a dataset, and one pattern such as `data/*/**.jpg` stands for them. Unlike a
list of the samples that a shuffled loader happened to read, that is the same in every job.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from batchfit_probe.project.files import SAMPLES

# More files than this whose names differ only in numbers and hashes are a dataset.
_MOST_IN_A_SERIES = 8
# So are more than this of any names, with one ending and at one depth of one folder.
_MOST_SERIES = 200
_MOST_GROUPS = _MOST_PYTHON_FILES = 2048
_NUMBERED_WORD = re.compile(r"(?<![^\W_])[^\W\d_]*\d[^\W_]*")


@dataclass
class _Group:
    """The files with one ending, at one depth under one folder of the project or beside it."""

    # Their folder's path, with `*` for each part in which they differ.
    parts: list[str]
    series: dict[str, set[str]] = field(default_factory=dict)

    def lacks(self, parts: list[str], series: str, path: str) -> bool:
        if (known := self.series.get(series)) is None:
            is_new = len(self.series) <= _MOST_SERIES
        else:
            is_new = len(known) <= _MOST_IN_A_SERIES and path not in known
        return is_new or (parts != self.parts and self.merged(parts) != self.parts)

    def merged(self, parts: list[str]) -> list[str]:
        return [own if own == part else "*" for own, part in zip(self.parts, parts, strict=True)]

    def paths(self, ending: str) -> list[str]:
        """A few files that are named unlike a dataset around them, such as its settings, are
        listed beside its pattern."""
        short = [paths for paths in self.series.values() if len(paths) <= _MOST_IN_A_SERIES]
        single = [path for paths in short for path in paths]
        if len(short) == len(self.series) and len(single) <= _MOST_SERIES:
            return single
        pattern = "/".join([*self.parts, SAMPLES + ending])
        return [pattern, *single] if len(single) <= _MOST_IN_A_SERIES else [pattern]


class ReadFiles:
    """`branch` is the first folder on a file's way that the root's path lacks, or empty."""

    def __init__(self) -> None:
        self._python: set[str] = set()
        self._groups: dict[tuple[str, int, str], _Group] = {}

    def lacks(self, path: str, branch: str) -> bool:
        """Whether `add` would change anything."""
        if path.endswith(".py"):
            return path not in self._python and len(self._python) < _MOST_PYTHON_FILES
        key, parts, series = _sorted_into(path, branch)
        group = self._groups.get(key)
        return group.lacks(parts, series, path) if group else len(self._groups) < _MOST_GROUPS

    def add(self, path: str, branch: str) -> None:
        if path.endswith(".py"):
            self._python.add(path)
            return
        key, parts, series = _sorted_into(path, branch)
        group = self._groups.setdefault(key, _Group(parts))
        group.parts = group.merged(parts)
        group.series.setdefault(series, set()).add(path)

    def __iter__(self) -> Iterator[str]:
        """Paths and patterns. Another thread may be reading files meanwhile."""
        yield from list(self._python)
        for (_, _, ending), group in list(self._groups.items()):
            series = {name: paths.copy() for name, paths in group.series.copy().items()}
            yield from _Group(group.parts, series).paths(ending)


def without_numbers(name: str) -> str:
    return _NUMBERED_WORD.sub("#", name)


def _sorted_into(path: str, branch: str) -> tuple[tuple[str, int, str], list[str], str]:
    """Its group's key, its folder's parts, and its series."""
    *parts, name = path.split("/")
    stem, dot, suffix = name.rpartition(".")
    # The number in `shard.0001` is no ending.
    ending = dot + suffix if stem and suffix[:1].isalpha() and len(suffix) < 12 else ""
    return (branch, len(parts), ending), parts, without_numbers(name)
