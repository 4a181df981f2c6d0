"""Tells the user what the guard refused, stopped or copied, and what to do about it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from batchfit._units import format_bytes
from batchfit_probe.guard.journal import Kind
from batchfit_probe.guard.plan import OVERLAY, GuardPlan
from batchfit_probe.project.files import is_installed
from batchfit_probe.protocol.messages import Note

_KINDS: tuple[Kind, ...] = ("refused", "copied", "upload", "host")
_MOST_NAMED = 3
# As shells and their tools word it: `rm: cannot remove '/srv/a': Read-only file system`.
_READ_ONLY = re.compile(r"(/[^\s'\"’`:]+)['\"’]?: Read-only file system")  # noqa: RUF001
_REFUSAL = re.compile(
    r"(?i)permission ?(denied|error)|not permitted|read-?only|unable to open|cannot be opened"
)


class Observations:
    """Gathered from each trial's journal."""

    def __init__(self, plan: GuardPlan) -> None:
        self._plan = plan
        self._seen: dict[Kind, dict[str, None]] = {kind: {} for kind in _KINDS}

    def read_journal(self) -> None:
        for kind in _KINDS:
            self._seen[kind] |= dict.fromkeys(self._plan.journal.read(kind))

    def read_output(self, text: str) -> None:
        """Under the overlay, only a child program's own words show what was refused."""
        self._seen["refused"] |= dict.fromkeys(_READ_ONLY.findall(text))

    def notes(self) -> Iterator[Note]:
        """For the report."""
        if not self._plan.is_enforced:
            yield Note(
                "files_unprotected",
                "Only Python's own writes were kept from your files. A shell command or native "
                "code in the trials may have changed them.",
            )
        if refused := self._refused():
            yield Note("write_refused", refused)
        if copied := self._copied():
            yield Note("large_copy", copied)
        if stopped := self._stopped():
            yield Note("upload_stopped", stopped)
        if hosts := self._seen["host"]:
            yield Note(
                "hosts_reached",
                f"The trials connected to {_listed(list(hosts), 10)}. What was not stopped as an "
                "upload, such as a write to a database server, happened again in each trial.",
            )

    def explanation(self, failure: str) -> str:
        """What the guard may have to do with a failure. Empty if nothing."""
        parts = [self._copied(), self._stopped()]
        if _REFUSAL.search(failure):
            parts.append(self._refused())
            if not parts[-1] and "Read-only file system" in failure:
                parts.append(f"A trial cannot write there. {self._remedy()}")
        if "No space left" in failure or "Disk quota" in failure:
            folder = Path(self._plan.folder).parent
            parts.append(f"A trial's files go to {folder}; set TMPDIR to a folder with more room.")
        if "Value too large for defined data type" in failure and self._plan.method == OVERLAY:
            cause = "The overlay cannot copy a file of another owner or group"
            parts.append(f"{cause}; set BATCHFIT_FILE_GUARD=mirror.")
        return " ".join(filter(None, parts))

    def _refused(self) -> str:
        # Libraries try to cache beside their code, and go on without.
        paths = [Path(path) for path in self._seen["refused"]]
        own = [str(p) for p in paths if not is_installed(p) and "__pycache__" not in p.parts]
        if not own:
            return ""
        cause = "because it could not give the trial a private copy there"
        return f"batchfit refused a write to {_listed(own)}, {cause}. {self._remedy()}"

    def _remedy(self) -> str:
        ways = "Use a path relative to the project, or pass the folder as an argument of the script"
        if self._plan.method == OVERLAY:
            return f"{ways}."
        return f"{ways} or in an environment variable."

    def _copied(self) -> str:
        files = []
        for path in self._seen["copied"]:
            with contextlib.suppress(OSError):  # a file of the trial's own
                files.append(f"{path} ({format_bytes(Path(path).stat().st_size)})")
        if not files:
            return ""
        return (
            f"The program opens {_listed(files)} for writing, so each trial needs a copy in "
            f"{Path(self._plan.folder).parent}. If it only reads the file, open it read-only, as "
            'in np.memmap(path, mode="r"). Otherwise TMPDIR must have room for the copy.'
        )

    def _stopped(self) -> str:
        if not (uploads := list(self._seen["upload"])):
            return ""
        return (
            f"These were not sent, so that no trial replaces your real data: {_listed(uploads)}. "
            "If the program needs them, name the hosts, as in `allow_uploads: HOST`."
        )


def _listed(items: list[str], most: int = _MOST_NAMED) -> str:
    more = len(items) - most
    return ", ".join(item[:300] for item in items[:most]) + (
        f" and {more} more" if more > 0 else ""
    )
