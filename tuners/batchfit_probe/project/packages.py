"""Which installed packages a process has imported, and which versions are installed now.

Both are read from the packages' metadata folders, so nothing is imported to find out.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from batchfit_probe.project.files import is_installed

# A probe imports this module before any framework. These came from `.pth` files, not from a model.
_AT_START = frozenset(sys.modules)
_METADATA_FOLDER = re.compile(r"([^-]+)(-.*)?\.(dist|egg)-info")


class Package(NamedTuple):
    """One installed distribution. `info` is its `.dist-info` or `.egg-info`."""

    name: str
    info: Path

    @property
    def metadata(self) -> Path:
        if self.info.suffix == ".dist-info":
            return self.info / "METADATA"
        return self.info / "PKG-INFO" if self.info.is_dir() else self.info

    def version(self) -> str | None:
        with contextlib.suppress(OSError), self.metadata.open("rb") as lines:
            for line in lines:
                if line.startswith(b"Version:"):
                    return line.partition(b":")[2].strip().decode(errors="replace")
        return None

    def project_folder(self) -> Path | None:
        """The folder that it was installed from, unless it came from an index."""
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if "dir_info" in (origin := json.loads(self.read("direct_url.json"))):
                return Path(unquote(urlsplit(origin["url"]).path)).resolve()
        return None

    def read(self, name: str) -> str:
        """One of its metadata files; empty if it has none of that name."""
        with contextlib.suppress(OSError):
            return (self.info / name).read_text("utf-8", "replace")
        return ""


def search_path(interpreter: str | None) -> list[Path]:
    """Where a job that started now would find its packages, as far as that shows without
    starting it."""
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    own = Path(interpreter).parents[1].glob("lib*/python*/*-packages") if interpreter else sys.path
    return [*map(Path, named), *map(Path, own)]


def installed(folders: Iterable[Path]) -> dict[str, Package]:
    """By name. As in an import, the first folder that has one wins."""
    found: dict[str, Package] = {}
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            for entry in sorted(os.listdir(folder)):  # noqa: PTH208
                if match := _METADATA_FOLDER.fullmatch(entry):
                    name = _normalized(match[1])
                    found.setdefault(name, Package(name, folder / entry))
    return found


def imported() -> list[Package]:
    """The packages of the modules that this process has imported, except batchfit itself."""
    modules = _modules_by_folder()
    found = {
        package.name: package
        for folder, names in modules.items()
        for package in installed([folder]).values()
        if provides(package, names)
    }
    if sources := [folder for folder in modules if not is_installed(folder)]:
        sites = [folder for folder in map(Path, sys.path) if is_installed(folder)]
        editable = (p for p in installed(sites).values() if _is_edited_in(p, sources))
        found = {package.name: package for package in editable} | found
    return [found[name] for name in sorted(found) if name != "batchfit"]


def versions(packages: Iterable[Package]) -> dict[str, str]:
    return {package.name: version for package in packages if (version := package.version())}


def module_files() -> dict[str, str]:
    """The file of each imported module that has one, by the module's name."""
    return {
        name: file
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
        # Not by `getattr`, which makes a lazy module load.
        if isinstance(file := object.__getattribute__(module, "__dict__").get("__file__"), str)
    }


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _modules_by_folder() -> dict[Path, set[str]]:
    """The outermost modules that have a file, by the folder that they were imported from. One in
    a namespace package is named with it, as `google/protobuf` is."""
    files = {name: file for name, file in module_files().items() if name not in _AT_START}
    found: dict[Path, set[str]] = {}
    for name, file in files.items():
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if top in sys.stdlib_module_names or top == "batchfit_probe" or parent in files:
            continue
        folder, is_there, _ = file.rpartition("/__init__.")
        relative = name.replace(".", "/")
        folder, is_there, _ = (folder if is_there else file).rpartition(f"/{relative}")
        if is_there:
            found.setdefault(Path(os.path.abspath(folder)), set()).add(relative)  # noqa: PTH100
    return found


def provides(package: Package, modules: set[str]) -> bool:
    """Whether one of these modules, which lie in the package's own folder, is the package's."""
    tops = _top_level_names(package)
    if not tops:
        return any(_normalized(name.partition("/")[0]) == package.name for name in modules)
    if not tops.isdisjoint(modules):
        return True
    # Several packages share a namespace, and only the list of its files tells which one this is.
    shared = [name for name in modules if name.partition("/")[0] in tops]
    record = f"\n{package.read('RECORD')}" if shared else ""
    return record == "\n" or any(f"\n{name}{end}" in record for name in shared for end in "/.")


@functools.cache
def _top_level_names(package: Package) -> frozenset[str]:
    names = package.read("top_level.txt").split()
    return frozenset(names or re.findall(r"\n([^/.,\n]+)", f"\n{package.read('RECORD')}"))


def _is_edited_in(package: Package, folders: list[Path]) -> bool:
    """Whether it was installed by `pip install -e` from a project that holds one of these."""
    project = package.project_folder()
    if not (project and any(folder.resolve().is_relative_to(project) for folder in folders)):
        return False
    return bool(re.search(r'"editable":\s*true', package.read("direct_url.json")))
