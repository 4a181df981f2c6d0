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

    def has_recipe(self, keys: Keys, has_size: bool) -> bool:
        return has_size and "dataset.source" in keys

    def check_learnable(self, keys: Keys) -> None:
        subject = f"objective: {keys['objective']}"
        if "dataset.batch" in keys:
            cause = f"no samples can be held out from a function's batches, as {subject} needs"
            raise conflict("dataset.batch", f"{cause}; name the real samples as `dataset.source`")
        if "dataset.source" not in keys:
            cause = f"{subject} needs real data, since synthetic samples hold nothing to learn"
            fix = "name yours as python:FILE:FN, imagefolder:DIR or npz:FILE"
            raise conflict("dataset.source", f"{cause}; {fix}")
