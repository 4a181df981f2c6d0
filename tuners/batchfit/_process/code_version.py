"""One job measures one version of the user's code."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from batchfit_probe.project.files import (
    SAMPLES,
    digest,
    discreet_digest,
    is_pattern,
    is_sample_of,
    is_unchanged,
)
from batchfit_probe.project.packages import installed, search_path
from batchfit_probe.protocol.messages import ModelInfo, refusal

# A model, or a real run beside the job, may write to its other files, such as logs.
_CODE_SUFFIXES = (".py", ".ipynb", ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")
_MOST_FILES = 6000


class CodeVersion:
    """The project's files and the packages as the job first saw them."""

    def __init__(self, root: str, interpreter: str | None = None) -> None:
        self._root, self._interpreter = Path(root), interpreter
        self._parameters: int | None = None
        # What changes keeps its first digest or version, so that the answer is not served for it.
        self.files: dict[str, str] = {}
        self._packages: dict[str, str] = {}
        self._package_folders: dict[str, str] = {}
        self._rewritten: set[str] = set()
        # The files that a probe listed beside a dataset's pattern, which does not replace them.
        self._beside_samples: set[str] = set()
        self.digest: str | None = None

    def note(self, model: ModelInfo) -> None:
        """Takes in what a probe has built, unless it is another model."""
        self._rewritten.update(model.rewritten)
        self.require_unchanged()
        self._note_files(model.files)
        if self._parameters not in (None, model.parameters):
            changed = [n for n in self.files if not n.startswith("live:") and self._has_changed(n)]
            sizes = f"{self._parameters:,} parameters at first and {model.parameters:,} later"
            raise _changed(f"{', '.join(changed) or 'The model'} (it had {sizes})")
        self._parameters = model.parameters
        self._note_packages(model)
        code = sorted(item for item in self.files.items() if item[0].endswith((".py", ".ipynb")))
        self.digest = self.digest or hashlib.sha256(repr(code).encode()).hexdigest()[:12]

    def described(self, model: ModelInfo) -> ModelInfo:
        """The model, with all that the job's probes have rested on."""
        return replace(
            model, files=self.files, packages=self._packages, package_folders=self._package_folders
        )

    def require_unchanged(self) -> None:
        for name in self.files:
            is_file = not is_pattern(name) and not name.startswith("live:")
            is_code = name.endswith((*_CODE_SUFFIXES, ".env")) and name not in self._rewritten
            if is_file and is_code and self._has_changed(name):
                raise _changed(name)

    def _has_changed(self, name: str) -> bool:
        return not is_unchanged(self._root / name, self.files[name])

    def _note_files(self, files: Mapping[str, str]) -> None:
        """A trial with a small batch lists its few samples one by one. The pattern from a trial
        that read more of them takes their place."""
        datasets = [name for name in {*self.files, *files} if SAMPLES in name]
        for name, given in files.items():
            if given or any(
                is_sample_of(name, pattern) for pattern in datasets if pattern in files
            ):
                self._beside_samples.add(name)

        def is_sample(name: str) -> bool:
            is_single = not is_pattern(name) and name not in self._beside_samples
            return is_single and any(is_sample_of(name, pattern) for pattern in datasets)

        found = {name: known for name, known in self.files.items() if not is_sample(name)}
        for name in sorted(files, key=lambda name: not name.endswith(_CODE_SUFFIXES)):
            if name not in found and not is_sample(name) and len(found) < _MOST_FILES:
                with contextlib.suppress(OSError):  # the trial itself made it
                    found[name] = files[name] or self._digest(name)
        self.files = dict(sorted(found.items()))

    def _digest(self, name: str) -> str:
        path = self._root / name
        if path.is_dir():
            raise IsADirectoryError(name)
        # Hidden files and those outside the project are where logins are kept.
        is_in_view = not any(part.startswith((".", "/")) for part in Path(name).parts)
        is_code = name.endswith(_CODE_SUFFIXES if is_in_view else ".py")
        return digest(path) if is_code else discreet_digest(path)

    def _note_packages(self, model: ModelInfo) -> None:
        """A lookup needs the folder only of a package that it would not find by itself."""
        new = [name for name in model.packages if name not in self._packages]
        usual = installed(search_path(self._interpreter)) if new else {}
        for name in new:
            self._packages[name] = model.packages[name]
            folder = Path(model.package_folders[name])
            if name not in usual or usual[name].info.parent.resolve() != folder.resolve():
                is_inside = folder.is_relative_to(self._root)
                known_by = folder.relative_to(self._root) if is_inside else folder
                self._package_folders[name] = str(known_by)


def _changed(what: str) -> Exception:
    fix = "Tune again, and leave the project as it is until the job ends."
    return refusal("code_changed", f"{what} changed during the job. {fix}")
