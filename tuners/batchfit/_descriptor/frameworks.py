"""Which framework a descriptor needs, found without running its code."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from batchfit._descriptor.names import Source
from batchfit._descriptor.spec import Spec
from batchfit_probe import registry
from batchfit_probe.scripts.source import Script

_MAX_FILES = 40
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
    if spec._model().scheme == "script":
        return _framework_of(Script(spec._model().target, spec.root))
    for packages in _imports(spec):
        found = {registry.framework_of_package(package) for package in packages}
        if name := next((name for name in registry.backends() if name in found), None):
            return name
    return "auto"


def _framework_of(script: Script) -> str:
    """A PyTorch script may import TensorFlow for its logs, and Keras may run on PyTorch."""
    packages = {name.partition(".")[0] for name in script.imports()}
    backend = script.environment().get("KERAS_BACKEND", os.environ.get("KERAS_BACKEND"))
    if "keras" in packages and backend == "torch":
        return "torch"
    found = {registry.framework_of_package(package) for package in packages}
    return next((name for name in registry.backends() if name in found), "auto")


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


def _imports(spec: Spec) -> Iterator[set[str]]:
    """The packages that each of the project's files imports, the factory's own file first."""
    root, source = Path(spec.root), spec._model()
    files = [file] if source.scheme == "python" and (file := source.find(root)) else []
    for file in files:
        modules = set(_modules(file))
        yield {name.partition(".")[0] for base, name in modules if base is None}
        for base, name in sorted(modules, key=str):
            places = [base] if base else [root, file.parent]
            found = (Source("python", name, "_").find(place) for place in places)
            files += [f for f in found if f and f not in files and len(files) < _MAX_FILES][:1]


def _modules(file: Path) -> Iterator[tuple[Path | None, str]]:
    """Each imported name, with its folder if the import is relative."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, IndexError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((None, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = file.parents[node.level - 1] if node.level else None
                prefix = f"{node.module}." if node.module else ""
                yield from ((base, prefix + alias.name) for alias in node.names)
                yield from [(base, node.module)] if node.module else []
