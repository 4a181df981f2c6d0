"""A notebook, edited as the Python that its cells hold. Its outputs and its JSON's layout stay."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from batchfit._process.sources.python import PythonFile
from batchfit._process.sources.text import Edit, applied
from batchfit_probe.scripts.notebooks import as_python, lines_of

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SOURCE = re.compile(rf'"source"\s*:\s*(\[(?:\s*{_STRING}\s*,?)*\s*\]|{_STRING})|{_STRING}')


class _Cell(NamedTuple):
    # Where the value of its `source` lies in the JSON.
    start: int
    end: int
    lines: list[str]
    # The index of its first line in the Python.
    first: int


class Notebook(PythonFile):
    """Its `text` is the module that a trial runs."""

    def __init__(self, name: str, content: bytes) -> None:
        self._json = content.decode()
        sources = [m.span(1) for m in _SOURCE.finditer(self._json) if m[1]]
        marked = applied(self._json, (Edit(name, *s, str(n)) for n, s in enumerate(sources)))
        self._cells: list[_Cell] = []
        for cell in json.loads(marked.encode())["cells"]:
            if cell["cell_type"] == "code":
                start, end = sources[cell["source"]]
                lines = lines_of("".join(json.loads(self._json[start:end])))
                self._cells.append(_Cell(start, end, lines, sum(len(c.lines) for c in self._cells)))
        super().__init__(name, b"")
        self.text = "".join(as_python("".join(cell.lines)) for cell in self._cells)
        self.content = content

    def shown_line(self, offset: int) -> int:
        """In the file, as the patch numbers it."""
        index = self.line_at(offset) - 1
        cell = next(cell for cell in self._cells if index < cell.first + len(cell.lines))
        items = [m.start() for m in re.finditer(_STRING, self._json[cell.start : cell.end])]
        at = cell.start + items[min(index - cell.first, len(items) - 1)]
        return self._json.count("\n", 0, at) + 1

    def edited(self, edits: Iterable[Edit]) -> bytes:
        edits = list(edits)
        changed = (
            Edit(self.name, cell.start, cell.end, self._as_json(cell, self._edited(cell, own)))
            for cell in self._cells
            if (own := [edit for edit in edits if self._holds(cell, edit)])
        )
        return applied(self._json, changed).encode()

    def _holds(self, cell: _Cell, edit: Edit) -> bool:
        return 0 <= self.line_at(edit.start) - 1 - cell.first < len(cell.lines)

    def _edited(self, cell: _Cell, edits: list[Edit]) -> str:
        """A magic's line has another length in the Python, so places go by line and column."""

        def moved(offset: int) -> int:
            line = self.line_at(offset) - 1
            own, python = cell.lines[line - cell.first].rstrip("\r\n"), self.lines[line][:-1]
            column = offset - self.line_starts[line]
            # What differs between the two lies at the line's start.
            column = column and max(0, column + len(own) - len(python))
            return sum(map(len, cell.lines[: line - cell.first])) + column

        placed = (edit._replace(start=moved(edit.start), end=moved(edit.end)) for edit in edits)
        return applied("".join(cell.lines), placed)

    def _as_json(self, cell: _Cell, source: str) -> str:
        written = self._json[cell.start : cell.end]
        if not written.startswith("["):
            return json.dumps(source, ensure_ascii=written.isascii())
        items = list(re.finditer(_STRING, written))
        known = {json.loads(item[0]): item[0] for item in items}
        opening, closing = written[: items[0].start()], written[items[-1].end() :]
        between = written[items[0].end() : items[1].start()] if items[1:] else f",{opening[1:]}"
        lines = (known.get(s) or json.dumps(s, ensure_ascii=False) for s in lines_of(source))
        return opening + between.join(lines) + closing
