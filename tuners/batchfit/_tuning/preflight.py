"""Mistakes in a descriptor that show without starting a framework."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from batchfit._descriptor.bounds import encoding_problem
from batchfit._descriptor.frameworks import may_describe_its_input
from batchfit._descriptor.names import suggest
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError, SpecError
from batchfit._search.sizes import Sizes

_SOURCE_ARGS = {"imagefolder": ("image_size", "workers"), "npz": ("inputs", "targets", "workers")}


def preflight(spec: Spec, has_live_objects: bool = False) -> Spec:
    """Returns the descriptor with an absolute `root` and `interpreter`."""
    root = Path(spec.root).expanduser().resolve()
    if not root.is_dir():
        raise SpecError([("root", f"{root} is not a folder")])
    interpreter = spec.interpreter and find_interpreter(spec.interpreter, root)
    for key, path in (("root", str(root)), ("interpreter", interpreter)):
        if path and (problem := encoding_problem(path)):
            raise SpecError([(key, problem)])
    spec = spec.model_copy(update={"root": str(root), "interpreter": interpreter})
    spec = spec._with_folder_marked()
    problems = [
        (key, f"{source.target} does not exist in {root}; check the path and `root`")
        for key, source in spec._sources().items()
        if source.is_local and not source.is_module and source.find(root) is None
    ]
    if cause := spec._program().why_not_runnable(spec._model(), root, spec.framework):
        problems.append(("model.source", cause))
    for name, place in spec.model.settings.items():
        if (file := place.rpartition(":")[0].strip()) and not _is_within(file, root):
            problems.append((f"model.settings.{name}", f"there is no file {file} within {root}"))
    known = _SOURCE_ARGS.get((spec.dataset.source or "").partition(":")[0])
    problems += [
        (f"dataset.args.{name}", f"unknown key; {suggest(name, known)}")
        for name in list(spec.dataset.args)[:20]
        if known and name not in known
    ]
    data = spec.dataset
    live = [key for key, source in spec._sources().items() if source.scheme == "live"]
    if live and not has_live_objects:
        problems.append((live[0], "stands for an object that is gone; pass it to batchfit.tune"))
    if live and interpreter:
        problems.append(("interpreter", "live objects run in your own Python; remove this key"))
    if not (data.inputs or data.batch or data.source or may_describe_its_input(spec)):
        fix = "give one sample's shape, such as 3x64x64, or real data as `dataset.source`"
        problems.append(("dataset.inputs", f"this model's input cannot be known; {fix}"))
    try:
        Sizes.allowed(spec, data.size)
    except JobError as error:
        problems.append(("limits", error.message))
    if problems:
        raise SpecError(problems)
    return spec


def _is_within(file: str, root: Path) -> bool:
    path = Path(os.path.realpath(root / file))
    return path.is_relative_to(root) and path.is_file()


def find_interpreter(name: str, root: Path) -> str:
    """Links are kept: a virtual environment is known by the path that Python is started with."""
    path = Path(os.path.normpath(root / os.path.expanduser(name)))  # noqa: PTH111
    if path.is_dir():
        path = path / "bin/python"
    elif "/" not in name and not path.exists():
        path = Path(shutil.which(name) or path)
    if not path.is_file() or not os.access(path, os.X_OK):
        fix = "name a Python, such as .venv/bin/python"
        raise SpecError([("interpreter", f"{path} is not a program; {fix}")])
    return str(path)
