"""A unified diff's parts, and their text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

_NO_NEWLINE = "\\ No newline at end of file\n"
_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@\n")
_OPPOSITE = {"-": "+", "+": "-", " ": " "}


class Hunk(NamedTuple):
    """Neighbouring lines. Each begins with its sign, and has the ending that it has in the file."""

    # How many lines lie ahead of it, in the old file and in the new.
    old_start: int
    new_start: int
    lines: list[str]

    def reversed(self) -> Hunk:
        lines = [_OPPOSITE[line[0]] + line[1:] for line in self.lines]
        return Hunk(self.new_start, self.old_start, lines)


def lines_of(text: str) -> list[str]:
    """As git counts them: a form feed or a lone carriage return ends none."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def check_name(name: str) -> None:
    """Raises ValueError, with a clause, unless a patch may change this file."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{name} lies outside the project's folder")
    if ".git" in map(str.lower, path.parts):
        raise ValueError(f"{name} is one of git's own files")
    if not all(character.isprintable() or character in "\t\u00a0\u3000" for character in name):
        raise ValueError(f"the name {name!a} cannot be printed")


def write(name: str, hunks: list[Hunk]) -> str:
    """It has no `diff --git` line, with which git would look for the file from the repository's
    top, and silently skip it in a subfolder."""
    parts = [f"--- {_spelled(f'a/{name}')}\n+++ {_spelled(f'b/{name}')}\n"]
    for hunk in hunks:
        old, new = (sum(line[0] != other for line in hunk.lines) for other in "+-")
        parts.append(f"@@ -{_range(hunk.old_start, old)} +{_range(hunk.new_start, new)} @@\n")
        parts += [line if line.endswith("\n") else f"{line}\n{_NO_NEWLINE}" for line in hunk.lines]
    return "".join(parts)


def read(patch: str) -> dict[str, list[Hunk]]:
    """Each file's hunks.

    Raises:
        ValueError: It is not what `write` gives. The message says why, as a clause.
    """
    files: dict[str, list[Hunk]] = {}
    lines, hunks = _joined(patch), None
    for line in lines:
        if line.startswith("--- "):
            name = _name(line, "--- ", "a/")
            if name != _name(next(lines, ""), "+++ ", "b/") or name in files:
                raise ValueError(f"it renames {name}, or names it twice")
            hunks = files[name] = []
        elif hunks is not None and (header := _HEADER.fullmatch(line)):
            hunks.append(_hunk(header, lines))
        else:
            raise ValueError(f"{line[:40]!r} is no line of a unified diff")
    return files


def _range(start: int, count: int) -> str:
    return str(start + 1) if count == 1 else f"{start + bool(count)},{count}"


def _spelled(name: str) -> str:
    """For these three characters, git's escapes are JSON's. A tab ends a name with spaces."""
    if re.search(r'["\\\t]', name):
        return json.dumps(name, ensure_ascii=False)
    return f"{name}\t" if " " in name else name


def _name(line: str, sign: str, side: str) -> str:
    spelled = line.removeprefix(sign).rstrip("\t\n")
    name: str = json.loads(spelled) if spelled.startswith('"') else spelled
    if not (line.startswith(sign) and name.startswith(side)):
        raise ValueError(f"{line[:40]!r} names no file of the project")
    check_name(name := name.removeprefix(side))
    return name


def _joined(patch: str) -> Iterator[str]:
    """A line that is marked as having no ending loses it."""
    lines = lines_of(patch)
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if line != _NO_NEWLINE:
            yield line[:-1] if following == _NO_NEWLINE else line


def _hunk(header: re.Match[str], lines: Iterator[str]) -> Hunk:
    old_first, old, new_first, new = map(int, header.groups("1"))
    hunk = Hunk(old_first - bool(old), new_first - bool(new), [])
    while old or new:
        line = next(lines, "")
        old, new = old - (line[:1] != "+"), new - (line[:1] != "-")
        if line[:1] not in _OPPOSITE or min(old, new) < 0:
            raise ValueError(f"the lines under {header[0].strip()} do not add up")
        hunk.lines.append(line)
    return hunk
