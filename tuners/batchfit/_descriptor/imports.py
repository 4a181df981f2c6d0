"""The packages that a factory's files import, found without running them."""

from __future__ import annotations

from pathlib import Path

from batchfit._descriptor.names import Source
from batchfit_probe.scripts.source import Script


def packages_by_file(source: Source, root: Path) -> list[set[str]]:
    """The factory's own file first, then the project's files that it imports."""
    file = source.find(root) if source.scheme == "python" else None
    return Script(str(file.absolute()), root).packages_by_file() if file else []
