"""Finds the one place that holds a setting, or says why there is none."""

from __future__ import annotations

from batchfit._process.settings.base import KnownProgram, Setting
from batchfit._process.settings.flags import FlagSetting
from batchfit._process.settings.placeholders import Placeholder
from batchfit._process.settings.script_refusals import ambiguous, missing

# The first kind that finds a setting has it.
KINDS: tuple[type[Setting], ...] = (Placeholder, FlagSetting)


def find(name: str, program: KnownProgram) -> list[Setting]:
    return next(filter(None, (kind.find(name, program) for kind in KINDS)), [])


def require(name: str, program: KnownProgram, source: str) -> Setting:
    """`source` is the descriptor's name for the script."""
    found = find(name, program)
    if len(found) == 1:
        return found[0]
    raise ambiguous(name, found) if found else missing(name, program, source)
