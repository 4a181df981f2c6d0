"""One value in the user's program: finding it, reading it, changing it, and showing the change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Self

from batchfit._records.recommendation import SettingChange
from batchfit_probe.scripts.messages import Flag
from batchfit_probe.scripts.source import Script

# The other names are those of the options.
SIZE, ACCUMULATION, DTYPE = "batch_size", "accumulation_steps", "dtype"
LEARNING_RATE, STEP_COUNT = "learning_rate", "step_count"

Value = bool | int | float | str


@dataclass(frozen=True)
class KnownProgram:
    """What is known of it. The flags are there once it has been started."""

    script: Script
    argv: list[str]
    flags: list[Flag] = field(default_factory=list)
    trains: bool = False
    # How many threads its framework takes by itself.
    threads: int = 1


@dataclass(frozen=True)
class Invocation:
    """All that differs between one start of the program and another."""

    argv: list[str]


class Setting(ABC):
    """A kind of place where a program may keep a value."""

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    @abstractmethod
    def find(cls, name: str, program: KnownProgram) -> list[Self]:
        """Each place of this kind that may hold it."""

    @property
    @abstractmethod
    def where(self) -> str:
        """The place, as the user knows it."""

    @abstractmethod
    def read(self) -> Value | None:
        """What the program runs with today; None if that cannot be seen."""

    @abstractmethod
    def change(self, invocation: Invocation, value: Value) -> Invocation:
        """The same start, with this value."""

    def show(self, before: Value | None, after: Value) -> SettingChange:
        return SettingChange(setting=self.name, before=before, after=after, where=self.where)
