"""The kinds of program, of which every job is one."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, ProgramKind
from batchfit._descriptor.kinds.plain import Plain
from batchfit._descriptor.kinds.script import ScriptKind
from batchfit._descriptor.kinds.trainer import Trainer

PROGRAMS: tuple[ProgramKind, ...] = (ScriptKind(), Trainer(), Plain())


def program_of(keys: Keys) -> ProgramKind:
    return next(program for program in PROGRAMS if program.holds(keys))
