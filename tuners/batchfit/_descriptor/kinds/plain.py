"""A model that batchfit's own loop runs: a factory, a catalogue's entry, or a live object."""

from __future__ import annotations

from pathlib import Path

from batchfit._descriptor.imports import packages_by_file
from batchfit._descriptor.kinds.base import Keys, ProgramKind
from batchfit._descriptor.names import Source
from batchfit._descriptor.sections import conflict
from batchfit_probe import registry


class Plain(ProgramKind):
    """It takes every key that no other kind adds."""

    name = "plain"
    when = {"model.source": r"^(?!script:|live:Trainer\()"}

    def framework(self, source: Source, root: Path) -> str:
        found = map(registry.framework_among, packages_by_file(source, root))
        return next(filter(None, found), "auto")

    def check_learnable(self, keys: Keys) -> None:
        if "dataset.batch" in keys:
            cause = "no samples can be held out from a function's batches, as objective: learning"
            fix = "name the real samples as dataset.source"
            raise conflict("dataset.batch", f"{cause} needs; {fix}")
        if "dataset.source" not in keys:
            cause = "objective: learning needs real data, since synthetic samples hold nothing"
            fix = "name yours as python:FILE:FN, imagefolder:DIR or npz:FILE"
            raise conflict("dataset.source", f"{cause} to learn; {fix}")
