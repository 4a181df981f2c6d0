"""The variables that both sides of a check start with."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from batchfit._checking.copies import Copy
from batchfit._process.pinning import for_interpreter
from batchfit_probe.project.files import is_installed
from batchfit_probe.project.packages import installed, search_path

# By the luck of a process's layout, glibc gives its heap back after every step or never, which can
# make the step three times as long. Forked probes share their luck, so more rounds would not help.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def variables_for(copy: Copy, interpreter: str | None) -> dict[str, str]:
    own = for_interpreter(os.environ, interpreter) if interpreter else os.environ
    named = [Path(entry) for entry in own.get("PYTHONPATH", "").split(os.pathsep) if entry]
    projects = _installed_from(copy.repository, interpreter)
    folders = [_in_copy(folder.resolve(), copy) for folder in (*named, *projects)]
    variables = {name: os.environ.get(name, value) for name, value in STEADY_HEAP.items()}
    # The copy's .git is a link to the real one.
    variables["GIT_OPTIONAL_LOCKS"] = "0"
    return variables | {"PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(folders)))}


def _installed_from(repository: Path, interpreter: str | None) -> Iterator[Path]:
    """After `pip install -e .`, or without `-e`, both sides would import one version."""
    for package in installed(search_path(interpreter)).values():
        project = package.project_folder()
        if project and project.is_relative_to(repository) and package.name != "batchfit":
            yield project / "src" if (project / "src").is_dir() else project


def _in_copy(folder: Path, copy: Copy) -> Path:
    is_own = folder.is_relative_to(copy.repository) and not is_installed(folder)
    return copy.place(folder) if is_own else folder
