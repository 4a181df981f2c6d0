"""Runs a script as Python would, and notes the project's files that it rests on."""

from __future__ import annotations

import ast
import contextlib
import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from batchfit_probe.hooks import on_audit, wrap
from batchfit_probe.project.watching import Imports, Listings
from batchfit_probe.scripts.source import Script

# Slow to import, and safe to fork after.
_PRELOADED = ["accelerate", "datasets", "diffusers", "keras", "lightning", "numpy", "pandas"]
_PRELOADED += ["peft", "pytorch_lightning", "scipy", "sklearn", "timm", "torch", "torchmetrics"]
_PRELOADED += ["torchvision", "transformers"]
_SETTINGS = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin", ".py")
_MAX_FILES = 400
_CAUGHT = "batchfit.caught"


def preload(script: Script) -> None:
    """Make the script's slow imports once, before probes are forked."""
    for name in () if script.computes_environment() else script.imports(at_top=True):
        if name.partition(".")[0] in _PRELOADED:
            with contextlib.suppress(Exception):  # the script will meet it again
                pkgutil.resolve_name(name)


class Program:
    """`place` gives the path under which the script sees a file."""

    def __init__(self, script: Script, place: Callable[[Path], Path]) -> None:
        self._script = script
        self._root, self._folder = place(script.root), place(script.folder)
        self._file = script.file and place(script.file)
        self._read: set[str] = set()
        self._written: set[str] = set()
        # One file of each kind that it read in the root itself.
        self._in_root: dict[str, str] = {}

    def run(self, argv: list[str], on_caught: Callable[[BaseException], None]) -> None:
        """`on_caught` hears of each exception that the project's own code handles."""
        os.chdir(self._root)
        os.environ["PWD"] = str(self._root)
        sys.path.insert(0, str(self._folder))
        # A preloaded package must not hide the project's own of the same name, such as `datasets`.
        own = self._script.own_packages()
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]
        for word in argv:
            with contextlib.suppress(OSError, ValueError):
                if (path := self._root / word.rpartition("=")[2]).is_file():
                    self._read.add(os.path.normpath(path))
        on_audit("open", self._note)
        self._listings, self._imports = Listings(self._is_own), Imports()
        on_audit(_CAUGHT, lambda: on_caught(sys.exc_info()[1] or Exception()))
        wrap(SourceFileLoader, "get_code", self._code)
        sys.argv[:] = [str(self._file), *argv]
        if self._script.module:
            runpy.run_module(self._script.module, run_name="__main__", alter_sys=True)
            return
        sys.modules["__batchfit_main__"] = sys.modules["__main__"]
        sys.modules["__main__"] = main = ModuleType("__main__")
        main.__file__ = str(self._file)
        main.__loader__ = loader = SourceFileLoader("__main__", main.__file__)
        loader.exec_module(main)

    def files(self) -> list[str]:
        """Its code, the settings that it read, the folders that it listed and the files that its
        arguments name."""
        read = self._read - self._written
        own = [*read, *map(str, self._listings.patterns(self._root, self._in_root.values()))]
        names = {os.path.relpath(file, self._root) for file in own}
        return sorted(names.union(self._imports.outside(self._root)))

    def _is_own(self, file: str) -> bool:
        """Hidden folders hold caches and environments."""
        tops = (f"{self._root}/", f"{self._folder}/")
        inside = next((file.removeprefix(top) for top in tops if file.startswith(top)), None)
        is_installed = file.startswith(f"{sys.base_prefix}/lib")
        return bool(inside and not is_installed) and not re.search(
            r"(^|/)(\.[^/]+|\w+-packages)/", inside or ""
        )

    def _note(self, name: object, _mode: object, flags: int) -> None:
        if not isinstance(name, str | os.PathLike):
            return
        file = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._written.add(file)
        elif file.endswith(_SETTINGS) and len(self._read) < _MAX_FILES and self._is_own(file):
            self._read.add(file)
        elif (path := Path(file)).parent == self._root:
            self._in_root[path.suffix] = file

    def _code(self, original: Any, loader: SourceFileLoader, name: str) -> CodeType | None:
        """An `except` in the project's code could hide a lack of memory, so each one reports."""
        file = os.path.abspath(loader.path)  # noqa: PTH100
        if name != "__main__" and not self._is_own(file):
            return original(loader, name)  # type: ignore[no-any-return]
        self._read.add(file)
        tree = ast.parse(loader.get_data(file), file)
        for node in ast.walk(tree):
            if isinstance(node, ast.ExceptHandler):
                report = ast.parse(f"__import__('sys').audit({_CAUGHT!r})").body[0]
                for part in ast.walk(report):
                    ast.copy_location(part, node)
                node.body.insert(0, report)
        return compile(tree, file, "exec", dont_inherit=True)
