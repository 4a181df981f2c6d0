"""One place in the user's program that holds a value, and changing it for a start."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from batchfit._process.sources.files import ProjectFiles
from batchfit._process.sources.text import Edit, Value
from batchfit_probe.loops.outline import Outline
from batchfit_probe.scripts.messages import Flag
from batchfit_probe.scripts.source import Script

# The other names are those of the options.
SIZE, ACCUMULATION, DTYPE = "batch_size", "accumulation_steps", "dtype"
LEARNING_RATE, STEP_COUNT = "learning_rate", "step_count"
# In `model.settings`, and as a dtype: the program keeps its own.
AS_IS = "as-is"


class Unwritable(Exception):
    """A change cannot be written safely. The message says why, as a clause."""


@dataclass(frozen=True)
class KnownProgram:
    """What is known of it. The flags are there once it has started, and the outline once it has
    run some steps."""

    script: Script
    argv: list[str]
    files: ProjectFiles
    flags: list[Flag] = field(default_factory=list)
    outline: Outline = field(default_factory=Outline)
    trains: bool = False
    # How many threads its framework takes by itself.
    threads: int = 1


@dataclass(frozen=True)
class Invocation:
    """All that differs between one start of the program and another."""

    argv: list[str]
    edits: tuple[Edit, ...] = ()

    def with_edits(self, edits: Iterable[Edit]) -> Invocation:
        return replace(self, edits=(*self.edits, *edits))


class Setting(ABC):
    """A kind of place where a program may keep a value."""

    # What the program runs with today; None if that cannot be seen.
    value: Value | None = None
    # The words that name it there.
    meaning = ""
    # Whether the command holds it, and no patch.
    is_argument = False

    @property
    @abstractmethod
    def where(self) -> str:
        """The place as the user knows it: a flag, or a file and line."""

    @property
    def reference(self) -> str:
        """What names it in `model.settings`, and no other place."""
        return self.where

    @property
    def takes_integer(self) -> bool:
        return type(self.value) is int

    @abstractmethod
    def change(self, invocation: Invocation, value: Value) -> Invocation:
        """The same start, with this value. It may raise `Unwritable`."""
