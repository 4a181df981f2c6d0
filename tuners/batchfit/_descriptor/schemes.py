"""How the part of a source after its colon is read, and where its file may lie."""

from __future__ import annotations

import os
from pathlib import Path


class Scheme:
    """A source whose target is a name or a path."""

    def parse(self, target: str, text: str) -> tuple[str, str]:
        """The target and the factory. `text` is the whole source, for an error's message."""
        return target, ""

    def is_module(self, target: str) -> bool:
        return False

    def depends_on_root(self, target: str) -> bool:
        return not target.startswith(("/", "~"))

    def candidates(self, target: str, root: Path) -> list[Path]:
        return [root / os.path.expanduser(target)]  # noqa: PTH111


class PythonScheme(Scheme):
    """`python:FILE.py:NAME` or `python:MODULE:NAME`."""

    def parse(self, target: str, text: str) -> tuple[str, str]:
        target, _, factory = (part.strip() for part in target.rpartition(":"))
        is_module = all(part.isidentifier() for part in target.split("."))
        if not factory.isidentifier() or not (is_module or target.endswith(".py")):
            raise ValueError(f"expected python:FILE.py:NAME or python:MODULE:NAME, got {text!r}")
        return target, factory

    def is_module(self, target: str) -> bool:
        return not target.endswith(".py")

    def candidates(self, target: str, root: Path) -> list[Path]:
        if not self.is_module(target):
            return super().candidates(target, root)
        stem, endings = target.replace(".", "/"), ("/__init__.py", ".py")
        return [folder / (stem + end) for folder in (root, root / "src") for end in endings]
