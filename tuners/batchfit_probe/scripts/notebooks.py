"""A notebook as one Python module, in which each line of each cell keeps its columns."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
from pathlib import Path

# The name under which the module finds what stands in for IPython.
SHELL = "__notebook_shell__"

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MAGIC = re.compile(
    r"(?P<indent>\s*)(?:(?P<target>[\w, ]+=\s*)?(?P<line>[%!].*)|\?.*|[\w.*]+\?\??\s*"
    r"|(?P<bare>(?:pip|conda|mamba|cd|ls|mkdir|matplotlib)\s.*))"
)
# As a cell's only line these are magics, though Python could read them as a name or a formula.
_ALONE = re.compile(r"(cd|ls|pwd|mkdir|cp|mv|rm|cat)(\s+(?![-+*/]=)[\w./~'\"-].*)?\s*")
# These run their cell's code as it is.
_TRANSPARENT = ("time", "capture", "prun")


def is_notebook(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).endswith(".ipynb")


def lines_of(text: str) -> list[str]:
    """As Python counts them, each with its ending."""
    return _LINE.findall(text)


def code_cells(content: bytes) -> list[str]:
    """Raises a ValueError for what is no notebook."""
    try:
        cells = json.loads(content)["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (LookupError, TypeError) as error:
        raise ValueError("it has no list of cells, as notebooks since Jupyter 4 do") from error


def python_source(file: Path) -> str | bytes:
    """Of a notebook or a Python file."""
    content = file.read_bytes()
    return "".join(map(as_python, code_cells(content))) if is_notebook(file) else content


def as_python(cell: str) -> str:
    """With as many lines, the last of which ends. Only the parser can tell a magic from a line
    that goes on with `% x` or lies in a string, so a line is replaced once it has objected."""
    lines = [line.rstrip("\r\n") for line in lines_of(cell)]
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines and (head := lines[first].strip()).startswith("%%"):
        if head[2:].partition(" ")[0] not in _TRANSPARENT:
            body = "".join(f"{line}\n" for line in lines[first + 1 :])
            return f"{SHELL}.run_cell({head!r}, {body!r})" + "\n" * len(lines)
        lines[first] = ""
    elif lines and _ALONE.fullmatch(head) and not any(map(str.strip, lines[first + 1 :])):
        lines[first] = f"%{head}"
    elif lines and lines[first].startswith((" ", "\t")):
        indent = lines[first].removesuffix(lines[first].lstrip())
        lines = [line.removeprefix(indent) for line in lines]
    while (index := _next_magic(lines)) is not None:
        while lines[index].endswith("\\") and index + 1 < len(lines):
            follower = next((n for n in range(index + 1, len(lines)) if lines[n]), index + 1)
            lines[index], lines[follower] = lines[index][:-1] + lines[follower], ""
        lines[index] = _without_magic(lines[index])
    return "".join(f"{line}\n" for line in lines)


def _next_magic(lines: list[str]) -> int | None:
    with contextlib.suppress(ValueError):
        try:
            ast.parse("\n".join(lines))
        except SyntaxError as error:
            suspects = ((error.lineno or 0) - 1, *range(len(lines)))
            return next(
                (n for n in suspects if n < len(lines) and _MAGIC.fullmatch(lines[n])), None
            )
    return None


def _without_magic(line: str) -> str:
    found = _MAGIC.fullmatch(line)
    if not found or not (magic := found["line"] or (found["bare"] and f"%{found['bare']}")):
        return line.removesuffix(line.lstrip()) + "pass"
    start = found["indent"] + (found["target"] or "")
    if magic.startswith("%time "):
        return start + ("      " if found["target"] else "if 1: ") + magic[len("%time ") :]
    return f"{start}{SHELL}.run_line({magic!r})"
