"""What all kinds of file share: their text, the single values in it, and edits."""

from __future__ import annotations

import bisect
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from batchfit_probe.scripts.notebooks import lines_of

Value = bool | int | float | str


class Edit(NamedTuple):
    """Replaces a stretch of one file's `text`. Insertions at one place keep their order."""

    file: str
    start: int
    end: int
    text: str


class Scalar(NamedTuple):
    """One value as it is written. Of a string, the stretch lies within the quotes."""

    start: int
    end: int
    value: Value
    # The names or keys that lead to it, joined by dots.
    path: str


class SourceFile(ABC):
    """`name` is its path from the root. Raises a ValueError if it cannot be read as its kind."""

    # How it spells false and true.
    truths = ("false", "true")

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self.name, self.content, self._encoding = name, content, encoding
        self.text = content.decode(encoding)

    @property
    @abstractmethod
    def scalars(self) -> list[Scalar]:
        """In the file's order."""

    @cached_property
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self.lines))]

    def line_at(self, offset: int) -> int:
        """Of `text`, from 1."""
        return min(bisect.bisect_right(self.line_starts, offset), len(self.lines))

    def shown_line(self, offset: int) -> int:
        """As an editor numbers it."""
        return self.line_at(offset)

    def newline_at(self, offset: int) -> str:
        before = reversed(self.lines[: self.line_at(offset)])
        return next(filter(None, (line[len(line.rstrip("\r\n")) :] for line in before)), "\n")

    def replace(self, scalar: Scalar, value: Value) -> Edit:
        written = self.text[scalar.start : scalar.end]
        is_bare = not isinstance(scalar.value, str) and self.text[scalar.start - 1] not in "\"'"
        text = self.spelled(value, written)
        needs_quotes = isinstance(value, str) and is_bare
        return Edit(
            self.name, scalar.start, scalar.end, self.quoted(text) if needs_quotes else text
        )

    def quoted(self, word: str) -> str:
        return f'"{word}"'

    def spelled(self, value: Value, written: str = "") -> str:
        """In the style of what is `written` there."""
        if isinstance(value, bool):
            word = self.truths[value]
            return word.title() if written.istitle() else word
        if not isinstance(value, float):
            return str(value)
        if re.fullmatch(r"[\d.]+e-\d+", written) and self.takes_short_exponents:
            return f"{Decimal(repr(value)):e}"
        return f"{Decimal(repr(value)):f}"

    @property
    def takes_short_exponents(self) -> bool:
        """Whether `1e-3` is a number in it."""
        return True

    def edited(self, edits: Iterable[Edit]) -> bytes:
        return applied(self.text, edits).encode(self._encoding)


def applied(text: str, edits: Iterable[Edit], offset: int = 0) -> str:
    """`text` begins at `offset` of the file."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start - offset < done:
            raise ValueError(f"two changes to {edit.file} overlap")
        parts += [text[done : edit.start - offset], edit.text]
        done = edit.end - offset
    return "".join([*parts, text[done:]])


def number_in(word: str) -> int | float | None:
    """A number that is written as text, as in `"32"` or `1e-3`."""
    if re.fullmatch(r"[1-9][\d_]{0,14}(?<!_)|0", word, re.ASCII) and "__" not in word:
        return int(word)
    is_float = re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", word, re.ASCII)
    return float(word) if is_float and not word.isdecimal() else None
