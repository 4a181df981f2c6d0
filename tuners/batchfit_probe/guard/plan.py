"""How a job's trials are guarded, and where their writes go. The tuner and the probe share it."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, field
from pathlib import Path

from batchfit_probe.guard.journal import Journal

# Hands the plan to the Python processes that a trial starts.
VARIABLE = "BATCHFIT_GUARD_PLAN"

OVERLAY = "overlay"
# The rest run the program in a mirror. They differ in what stops a write that leaves it:
# Landlock and the tuner, Landlock alone, macOS's sandbox, or only Python's own hooks.
SUPERVISED, LANDLOCK, SANDBOX, UNENFORCED = "supervised", "landlock", "sandbox", "unenforced"


class FileChange(enum.Enum):
    """What a call does to the path that it names."""

    CREATE = "makes a name, and fails if it exists"
    REMOVE = "removes or moves a name"
    REPLACE = "puts something else under a name"
    OVERWRITE = "empties a file and writes it anew"
    EDIT = "changes a file's content, mode or times, or removes an empty folder"
    ENTER = "makes a folder the working directory"


@dataclass(frozen=True)
class GuardPlan:
    """Paths are text, since it travels as JSON."""

    method: str
    # The job's temporary folder.
    folder: str
    # The project's folders, the folders that the arguments name, and the caches.
    project: list[str] = field(default_factory=list)
    named: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    # False if some writes may get past the guard, which the user has then allowed.
    is_enforced: bool = True
    # Variables to set before any library is imported.
    environment: dict[str, str] = field(default_factory=dict)
    allow_uploads: list[str] = field(default_factory=list)

    @property
    def trial(self) -> Path:
        """The only real folder that a trial can write to. It is emptied before each start."""
        return Path(self.folder, "trial")

    @property
    def layers(self) -> Path:
        """Each folder in it holds what the trial wrote, under the files' absolute paths."""
        return self.trial / "layers"

    @property
    def mirror(self) -> Path:
        return self.layers / "0"

    @property
    def temporary(self) -> Path:
        return self.trial / "tmp"

    @property
    def kept(self) -> Path:
        """What earlier trials downloaded or compiled, under the files' absolute paths."""
        return Path(self.folder, "kept")

    @functools.cached_property
    def journal(self) -> Journal:
        return Journal(self.trial / "journal")

    def place(self, path: Path) -> Path:
        """Where the program sees one of the user's absolute paths."""
        if self.method == OVERLAY or path.is_relative_to(self.trial):
            return path
        return self.mirror / path.relative_to(path.anchor)

    def original(self, path: Path) -> Path:
        is_placed = self.method != OVERLAY and path.is_relative_to(self.mirror)
        return "/" / path.relative_to(self.mirror) if is_placed else path
