"""The source that names a script."""

from __future__ import annotations

from pathlib import Path

from batchfit._descriptor.schemes import Scheme
from batchfit_probe.launchers import launcher_in
from batchfit_probe.scripts.source import Script


class ScriptScheme(Scheme):
    """`script:FILE` or `script:-m MODULE`."""

    def parse(self, target: str, text: str) -> tuple[str, str]:
        words = target.split()
        if name := launcher_in(words):
            raise ValueError(f"name the script alone, and put {name}'s words in `model.launcher`")
        if words[:1] == ["-m"]:
            if len(words) != 2 or not all(part.isidentifier() for part in words[1].split(".")):
                fix = "arguments go in argv"
                raise ValueError(f"expected script:-m MODULE, got {target!r}; {fix}")
            return " ".join(words), ""
        if target.endswith(".sh") or ".py " in target or target.startswith("-"):
            fix = "name one, and put its arguments in argv"
            raise ValueError(f"{target!r} is no Python file; {fix}")
        return target, ""

    def is_module(self, target: str) -> bool:
        return target.startswith("-m ")

    def depends_on_root(self, target: str) -> bool:
        """It runs there, wherever its file lies."""
        return True

    def candidates(self, target: str, root: Path) -> list[Path]:
        return [file] if (file := Script(target, root).file) else []
