"""Mistakes in a descriptor that show without starting a framework."""

from __future__ import annotations

from pathlib import Path

from batchfit._errors import JobError, SpecError
from batchfit._names import suggest
from batchfit._search.sizes import Sizes
from batchfit._spec import Spec

_SOURCE_ARGS = {"imagefolder": ("image_size", "workers"), "npz": ("inputs", "targets", "workers")}


def preflight(spec: Spec) -> Spec:
    """Returns the descriptor with an absolute `root`."""
    root = Path(spec.root).expanduser().resolve()
    if not root.is_dir():
        raise SpecError([("root", f"{root} is not a folder")])
    problems = [
        (key, f"{source.target} does not exist in {root}; check the path and `root`")
        for key, source in spec._sources().items()
        if source.is_local and not source.is_module and source.find(root) is None
    ]
    known = _SOURCE_ARGS.get((spec.dataset.source or "").partition(":")[0])
    problems += [
        (f"dataset.args.{name}", f"unknown key; {suggest(name, known)}")
        for name in spec.dataset.args
        if known and name not in known
    ]
    data = spec.dataset
    if spec.model.source.startswith("python:") and not (data.inputs or data.batch or data.source):
        fix = "add inputs, batch or source, such as `inputs: [{shape: [3, 64, 64]}]`"
        problems.append(("dataset", f"this model's input cannot be known; {fix}"))
    try:
        Sizes.allowed(spec, data.size)
    except JobError as error:
        problems.append(("limits", error.message))
    if problems:
        raise SpecError(problems)
    return spec.model_copy(update={"root": str(root)})
