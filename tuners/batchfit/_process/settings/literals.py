"""A value in one of the project's files, which a patch changes."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator

from batchfit._process.settings.base import Invocation, KnownProgram, Setting
from batchfit._process.sources.python import PythonFile, keyword_of
from batchfit._process.sources.text import Edit, Scalar, SourceFile, Value


class Literal(Setting):
    """Only its own characters are replaced."""

    def __init__(self, file: SourceFile, scalar: Scalar, is_passed: bool = False) -> None:
        """`is_passed` says that the command names the file, which makes it a settings file."""
        self.is_code = isinstance(file, PythonFile) and not is_passed
        self.file, self.scalar = file, scalar
        self.value, self.meaning = scalar.value, scalar.path

    @property
    def where(self) -> str:
        return f"{self.file.name}:{self.file.shown_line(self.scalar.start)}"

    @property
    def line(self) -> int:
        """As Python counts it, which differs from `where` in a notebook."""
        return self.file.line_at(self.scalar.start)

    @property
    def reference(self) -> str:
        """By its key or name, or else by its line, or else as the nth value on that."""
        last = self.meaning.rpartition(".")[2]
        for part in filter(None, (last, self.meaning, self.where.rpartition(":")[2])):
            if part != "*" and [own.scalar for own in literals_at(self.file, part)] == [
                self.scalar
            ]:
                return f"{self.file.name}:{part}"
        on_line = [own.scalar for own in literals_at(self.file, self.where.rpartition(":")[2])]
        return f"{self.where}#{on_line.index(self.scalar) + 1}"

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        return invocation.with_edits([self.file.replace(self.scalar, value)])


class Keyword(Setting):
    """An argument of a call, which is added if the call leaves it to its default."""

    def __init__(self, file: PythonFile, call: ast.Call, name: str, value: Value | None) -> None:
        self._file, self._call = file, call
        self.meaning, self.value = name, value

    @property
    def where(self) -> str:
        start = self._file.span(keyword_of(self._call, self.meaning) or self._call)[0]
        return f"{self._file.name}:{self._file.shown_line(start)}"

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        file, call, name = self._file, self._call, self.meaning
        text = file.quoted(value) if isinstance(value, str) else file.spelled(value)
        spread = [keyword.value for keyword in call.keywords if keyword.arg is None]
        if spread and not keyword_of(call, name) and file.text.count(name):
            # `**options` may hold it too, if only on another machine.
            start, end = file.span(spread[-1])
            closing = f", {file.quoted(name)}: {text}}}"
            opening = Edit(file.name, start, start, "{**")
            nested = opening._replace(start=start - 2, end=start - 2, text="**{")
            first = nested if opening in invocation.edits else opening
            return invocation.with_edits([first, Edit(file.name, end, end, closing)])
        edits = file.with_keyword(call, name, text)
        is_second = any(edit[:2] == edits[0][:2] for edit in invocation.edits)
        if is_second and not (call.args or call.keywords):
            edits = [edits[0]._replace(text=f", {edits[0].text}")]
        return invocation.with_edits(edits)


def in_files(program: KnownProgram) -> Iterator[Literal]:
    passed = {os.path.normpath(word.rpartition("=")[2]) for word in program.argv}
    for file in program.files.all:
        is_passed = bool(passed & {file.name, str(program.script.root / file.name)})
        yield from (Literal(file, scalar, is_passed) for scalar in file.scalars)


def literals_at(file: SourceFile, part: str) -> list[Literal]:
    """`part` is what follows the colon of FILE:KEY, FILE:NAME, FILE:LINE or FILE:LINE#N."""
    line, _, position = part.partition("#")
    if not line.isdecimal():
        exact = [scalar for scalar in file.scalars if scalar.path == part]
        found = exact or [scalar for scalar in file.scalars if scalar.path.endswith(f".{part}")]
    else:
        found = [scalar for scalar in file.scalars if file.shown_line(scalar.start) == int(line)]
        found = found[int(position) - 1 : int(position)] if position.isdecimal() else found
    return [Literal(file, scalar) for scalar in found]
