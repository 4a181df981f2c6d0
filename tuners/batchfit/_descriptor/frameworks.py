"""Which framework a descriptor needs, found without running its code."""

from __future__ import annotations

from pathlib import Path

from batchfit._descriptor.imports import packages_by_file
from batchfit._descriptor.names import Source
from batchfit._descriptor.spec import Spec

# Their models say what input they take.
_SELF_DESCRIBING = {"keras", "keras_hub", "peft", "tensorflow", "timm", "transformers"}
_SLOW_TO_IMPORT = {"lightning", "pytorch_lightning"}


def framework_for(spec: Spec) -> str:
    """`auto` if nothing tells; the probe then takes the first that is installed."""
    if spec.runtime != "native":
        return spec.runtime
    if spec.framework != "auto":
        return spec.framework
    if catalogue := spec._model().catalogue:
        return catalogue.framework
    return spec._program().framework(spec._model(), Path(spec.root))


def slow_imports(spec: Spec) -> list[str]:
    """Packages that the model's files import, and that each forked probe would import again."""
    imported = {package for packages in _imports(spec) for package in packages & _SLOW_TO_IMPORT}
    # The project's own module of the same name must not be hidden.
    return sorted(
        name for name in imported if not Source("python", name, "_").find(Path(spec.root))
    )


def may_describe_its_input(spec: Spec) -> bool:
    if spec._model().scheme != "python":
        return True
    return any(packages & _SELF_DESCRIBING for packages in _imports(spec))


def _imports(spec: Spec) -> list[set[str]]:
    return packages_by_file(spec._model(), Path(spec.root))
