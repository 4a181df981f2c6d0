"""A flag of the script's own parser, found by its name."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from batchfit._process.settings import arguments
from batchfit._process.settings.base import (
    ACCUMULATION,
    LEARNING_RATE,
    SIZE,
    Invocation,
    KnownProgram,
    Setting,
    Value,
)
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import Flag


class FlagSetting(Setting):
    """It is changed where the user typed it, or else added. The size is always spelled out."""

    def __init__(self, name: str, flag: Flag) -> None:
        super().__init__(name)
        self._flag = flag

    @classmethod
    def find(cls, name: str, program: KnownProgram) -> list[Self]:
        found = {
            SIZE: by_name.batch_candidates(program.flags, program.trains),
            ACCUMULATION: by_name.accumulation_candidates(program.flags),
            LEARNING_RATE: by_name.rate_candidates(program.flags),
        }
        return [cls(name, flag) for flag in found.get(name, [])]

    @property
    def where(self) -> str:
        return self._flag.name

    def read(self) -> Value | None:
        return self._flag.value

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        if value == self._flag.value and self.name != SIZE:
            return invocation
        argv = arguments.with_value(invocation.argv, self._flag, str(value))
        return replace(invocation, argv=argv)
