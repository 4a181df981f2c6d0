"""Stands in for IPython while a notebook's cells run. It installs nothing."""

from __future__ import annotations

import builtins
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from batchfit_probe.hooks import wrap
from batchfit_probe.scripts.notebooks import SHELL

# Later cells need what these leave, and the guard throws it away.
_FILE_COMMANDS = ("mkdir", "cp", "mv", "ln", "touch", "tar", "unzip", "gunzip")
_NEEDS_A_SHELL = re.compile(r"[|&;<>`$*{]")
_DOWNLOADERS = ("wget", "curl", "git", "gdown", "kaggle")
_SCRIPT = re.compile(r"(\S+\.py)( .*|)$")
_VARIABLE = re.compile(r"\{(\w+)\}|\$(\w+)")
_INSTALLS = re.compile(r"\b(pip[\d.]*|conda|mamba|uv|apt|apt-get)\b.*\b(install|uninstall|add)\b")


class NotebookShell:
    """Runs the magics that a program depends on, and passes over the others."""

    def __init__(self, names: dict[str, Any], guards_programs: bool) -> None:
        """`names` are the notebook's own; for `guards_programs` see `Program`."""
        self._names, self._guards_programs = names, guards_programs

    def install(self) -> None:
        vars(builtins).update({SHELL: self, "display": _display})
        self._names["get_ipython"] = lambda: self
        # A window would wait to be closed.
        os.environ["MPLBACKEND"] = "agg"
        wrap(subprocess.Popen, "__init__", _start_unless_installing)
        wrap(os, "system", lambda run, line: 0 if _INSTALLS.search(str(line)) else run(line))

    def run_line(self, line: str) -> list[str]:
        name, _, rest = line.lstrip("%!").strip().partition(" ")
        rest = _VARIABLE.sub(lambda m: str(self._names.get(m[1] or m[2], m[0])), rest)
        if line.startswith("%") and name == "cd":
            _change_folder(Path(*shlex.split(rest, comments=True)[-1:] or "~").expanduser())
        elif line.startswith("%") and name in ("env", "set_env") and rest:
            key, value = [*re.split(r"\s*=\s*|\s+", rest.strip(), maxsplit=1), None][:2]
            os.environ.update({} if key is None or value is None else {key: value})
        elif line.startswith("%") and name == "run" and rest.strip().endswith(".py"):
            self._names.update(runpy.run_path(shlex.split(rest)[-1], self._names, "__main__"))
        elif name in _FILE_COMMANDS and self._guards_programs and not _NEEDS_A_SHELL.search(rest):
            words = shlex.split(rest, comments=True)
            subprocess.run([name, *words], stdin=subprocess.DEVNULL, check=False)
        else:
            print(f"batchfit did not run this line: {line}{_advice(name, rest)}", file=sys.stderr)
        return []

    def run_cell(self, head: str, body: str) -> None:
        if head.startswith(("%%writefile ", "%%file ")):
            words = shlex.split(head)
            with Path(words[-1]).open("a" if "-a" in words else "w", encoding="utf-8") as file:
                file.write(body)
        else:
            print(f"batchfit did not run this cell: {head}", file=sys.stderr)

    def system(self, line: str) -> None:
        self.run_line(f"!{line}")

    def run_line_magic(self, name: str, rest: str) -> None:
        self.run_line(f"%{name} {rest}")


def _advice(program: str, arguments: str) -> str:
    if program in ("python", "python3", "run") and (script := _SCRIPT.match(arguments.strip())):
        fix = shlex.join(["batchfit", "tune", script[1]]) + (script[2] and f" --{script[2]}")
        return f"\nIf it is what trains, run `{fix}`."
    return "\nIf later cells need its files, run it once yourself." * (program in _DOWNLOADERS)


def _change_folder(folder: Path) -> None:
    """IPython only reports one that is missing, as Colab's are on another machine."""
    try:
        os.chdir(folder)
    except OSError as error:
        print(error, file=sys.stderr)


def _display(*values: object, **_: object) -> None:
    print(*values)


def _start_unless_installing(
    original: Any, process: Any, args: Any, *rest: Any, **keys: Any
) -> None:
    line = str(args) if isinstance(args, str | os.PathLike) else " ".join(map(str, args))
    original(process, ["true"] if _INSTALLS.search(line) else args, *rest, **keys)
