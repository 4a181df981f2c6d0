"""One job measures one version of the user's code."""

from __future__ import annotations

import hashlib
from pathlib import Path

from batchfit_probe.project.files import digest
from batchfit_probe.protocol.messages import ModelInfo, refusal

# A model may append to its other files, such as logs, while it runs.
_CODE_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")


class CodeVersion:
    """The project's files as the job first saw them."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)
        self._parameters: int | None = None
        # A file that changes keeps its first digest, so that the answer is not served for it.
        self.files: dict[str, str] = {}
        self.digest: str | None = None

    def note(self, model: ModelInfo) -> None:
        """Takes in what a probe has built, unless it is another model."""
        self.require_unchanged()
        if self._parameters not in (None, model.parameters):
            changed = [name for name, found in model.files.items() if self.files.get(name) != found]
            sizes = f"{self._parameters:,} parameters at first and {model.parameters:,} later"
            raise _changed(f"{', '.join(changed) or 'The model'} (it had {sizes})")
        self._parameters, self.files = model.parameters, model.files | self.files
        code = sorted(item for item in model.files.items() if item[0].endswith(".py"))
        self.digest = self.digest or hashlib.sha256(repr(code).encode()).hexdigest()[:12]

    def require_unchanged(self) -> None:
        for name, expected in self.files.items():
            is_code = name.endswith(_CODE_SUFFIXES) and not name.startswith(("live:", "*"))
            if is_code and not ((file := self._root / name).is_file() and digest(file) == expected):
                raise _changed(name)


def _changed(what: str) -> Exception:
    fix = "Tune again, and leave the project as it is until the job ends."
    return refusal("code_changed", f"{what} changed during the job. {fix}")
