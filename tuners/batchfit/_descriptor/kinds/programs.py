"""The kinds of program, of which every job is one."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Program
from batchfit._descriptor.kinds.plain import Plain
from batchfit._descriptor.kinds.script import Script
from batchfit._descriptor.kinds.trainer import Trainer

PROGRAMS: tuple[Program, ...] = (Script(), Trainer(), Plain())


def program_of(keys: Keys) -> Program:
    return next(program for program in PROGRAMS if program.holds(keys))
