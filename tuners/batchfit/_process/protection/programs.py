"""Which jobs run a program of the user's, and where that program lives."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from batchfit_probe.protocol.job import Job, is_trainer
from batchfit_probe.scripts.source import script_of


class UsersProgram(NamedTuple):
    """Its folders, the working directory first, and the variables that it sets for itself."""

    folders: list[Path]
    environment: dict[str, str]


def program_of(job: Job) -> UsersProgram | None:
    root = Path(job["root"]).resolve()
    if script := script_of(job):
        return UsersProgram(list(dict.fromkeys([root, script.folder])), script.environment())
    return UsersProgram([root], {}) if is_trainer(job["model"]["source"]) else None
