"""Runs a script as Python would, and notes the files and packages that it rests on."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from batchfit_probe.hooks import on_audit, wrap
from batchfit_probe.project import packages
from batchfit_probe.project.places import Places
from batchfit_probe.project.watching import Watch
from batchfit_probe.scripts.notebook_shell import NotebookShell
from batchfit_probe.scripts.notebooks import is_notebook, lines_of, python_source
from batchfit_probe.scripts.source import Script

# Slow to import, and safe to fork after.
_PRELOADED = ["accelerate", "datasets", "diffusers", "keras", "lightning", "numpy", "pandas"]
_PRELOADED += ["peft", "pytorch_lightning", "scipy", "sklearn", "timm", "torch", "torchmetrics"]
_PRELOADED += ["torchvision", "transformers"]
_CAUGHT, _CHILD = "batchfit.caught", "__mp_main__"

# Changes one of the project's files as it is compiled, given the file's name.
Rewrite = Callable[[ast.Module, str], ast.Module]


def preload(script: Script) -> None:
    """Make the script's slow imports once, before probes are forked."""
    for name in () if script.computes_environment() else script.imports(at_top=True):
        if name.partition(".")[0] in _PRELOADED:
            with contextlib.suppress(Exception):  # the script will meet it again
                pkgutil.resolve_name(name)
    # Reads the packages' lists of modules, which each probe then finds in memory.
    packages.imported()


def patch_files(root: Path, files: Mapping[str, str]) -> None:
    """Gives this start its own version of some files; see `Launch.files`."""
    for name, content in files.items():
        path = root / name
        spare = path.with_name(f".{path.name}.patched")
        spare.write_bytes(content.encode("latin-1"))
        spare.chmod(path.stat().st_mode)
        # Never written in place, which could follow a link to the user's own file.
        spare.replace(path)


class Program:
    """`place` gives the path under which the script sees a file. `guards_programs` says whether
    the file guard also holds for other programs than Python."""

    def __init__(
        self,
        script: Script,
        place: Callable[[Path], Path],
        rewrite: Rewrite | None = None,
        guards_programs: bool = False,
    ) -> None:
        self._script, self._rewrite, self._guards_programs = script, rewrite, guards_programs
        self._root, self._folder = place(script.root), place(script.folder)
        self._file = script.file and place(script.file)
        self._top = place(Path("/"))
        # It counts wherever it lies, also in a cache or an installed package.
        self._main = {os.path.relpath(script.file, script.root)} if script.file else set()

    def run(
        self, argv: list[str], on_caught: Callable[[BaseException], None], as_child: bool = False
    ) -> None:
        """`on_caught` hears of each exception that the project's own code handles. `as_child` only
        imports it, as multiprocessing does in a process that it has spawned."""
        if not as_child:
            os.chdir(folder := self._folder if self._script.is_notebook else self._root)
            os.environ["PWD"] = str(folder)
        sys.path.insert(0, str(self._folder))
        # A preloaded package must not hide the project's own of the same name, such as `datasets`.
        own = self._script.own_packages()
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]
        self._places = Places(self._script.root, [self._script.folder], self._top)
        self._watch = Watch(self._places)
        self._watch.start(word.rpartition("=")[2] for word in argv)
        on_audit(_CAUGHT, lambda: on_caught(sys.exc_info()[1] or Exception()))
        wrap(SourceFileLoader, "get_code", self._code)
        sys.argv[:] = [str(self._file), *argv]
        name = _CHILD if as_child else "__main__"
        if self._script.module and not as_child:
            runpy.run_module(self._script.module, run_name=name, alter_sys=True)
            return
        sys.modules["__batchfit_main__"] = sys.modules["__main__"]
        sys.modules["__main__"] = sys.modules[name] = main = ModuleType(name)
        if self._script.module:
            vars(main).update(runpy.run_module(self._script.module, run_name=name, alter_sys=True))
            return
        main.__file__ = str(self._file)
        main.__loader__ = loader = SourceFileLoader(name, main.__file__)
        if self._script.is_notebook:
            NotebookShell(vars(main), self._guards_programs).install()
        loader.exec_module(main)

    def name_of(self, file: str) -> str | None:
        """Its path from the root, if it is one of the project's own."""
        real = self._places.real(file)
        is_own = self._places.in_project(real) and "-packages/" not in real
        return self._places.name(real) if is_own and not file.startswith("<") else None

    def files(self) -> list[str]:
        """Its code, the small files that it read, the folders that it listed and the files that
        its arguments name."""
        return sorted(self._watch.inputs() | self._watch.modules() | self._main)

    def rewritten(self) -> list[str]:
        """Those of its `files` that it also writes."""
        return sorted(self._watch.rewritten())

    def packages(self) -> dict[str, str]:
        """The version of each installed package that it has imported."""
        return packages.versions(packages.imported())

    def package_folders(self) -> dict[str, str]:
        """The real folder that has each of those."""
        return {p.name: self._places.real(str(p.info.parent)) for p in packages.imported()}

    def _code(self, original: Any, loader: SourceFileLoader, name: str) -> CodeType | None:
        """An `except` in the project's code could hide a lack of memory, so each one reports."""
        file = os.path.abspath(loader.path)  # noqa: PTH100
        if name not in ("__main__", _CHILD) and not self._places.in_project(
            self._places.real(file)
        ):
            return original(loader, name)  # type: ignore[no-any-return]
        source = python_source(Path(file))
        if is_notebook(file):
            # A traceback then shows the cell's line.
            linecache.cache[file] = (0, None, lines_of(str(source)), file)
        tree = ast.parse(source, file)
        if is_notebook(file):
            # Any cell may begin with one, but a module only at its top.
            tree.body.sort(key=lambda node: getattr(node, "module", None) != "__future__")
        for node in ast.walk(tree):
            if isinstance(node, ast.ExceptHandler):
                report = ast.parse(f"__import__('sys').audit({_CAUGHT!r})").body[0]
                for part in ast.walk(report):
                    ast.copy_location(part, node)
                node.body.insert(0, report)
        if self._rewrite:
            tree = self._rewrite(tree, os.path.relpath(file, self._root))
        return compile(tree, file, "exec", dont_inherit=True)
