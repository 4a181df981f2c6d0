"""Which of a program's lines do its work, so that a patch can be written for them."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Work = Literal["forward", "backward", "update", "optimizer", "loader"]
_MOST_PLACES = 64


class Line(NamedTuple):
    """In one of the project's files, which is named from the root."""

    file: str
    number: int


# The project's own frames, the outermost first.
Stack = list[Line]


@dataclass(frozen=True)
class Outline:
    """The first call from each place."""

    # Of a model with gradients, of `backward` and of an optimizer's `step`.
    forwards: list[Stack] = field(default_factory=list)
    backwards: list[Stack] = field(default_factory=list)
    updates: list[Stack] = field(default_factory=list)
    # Where the optimizers were made, and each loader over the data that the steps get.
    optimizers: list[Stack] = field(default_factory=list)
    loaders: list[Stack] = field(default_factory=list)
    # The packages that lie between the project and its backward passes.
    libraries: list[str] = field(default_factory=list)


class OutlineRecorder:
    """Keeps whole stacks, since only the session knows which files are the project's."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Work, int, int], list[tuple[str, int, str]]] = {}

    def note(self, work: Work, place: int, subject: int = 0) -> None:
        """`subject` tells the datasets of loaders apart."""
        if (work, place, subject) not in self._seen and len(self._seen) < _MOST_PLACES:
            self._seen[work, place, subject] = [
                (frame.f_code.co_filename, line, str(frame.f_globals.get("__name__")))
                for frame, line in traceback.walk_stack(sys._getframe(1))
            ][::-1]

    def outline(self, name_of: Callable[[str], str | None], dataset: int | None) -> Outline:
        def stacks(wanted: Work, subject: int | None = 0) -> list[Stack]:
            own = (frames for key, frames in self._seen.items() if key[::2] == (wanted, subject))
            return [[Line(n, line) for f, line, _ in frames if (n := name_of(f))] for frames in own]

        passes = (frames for key, frames in self._seen.items() if key[0] == "backward")
        modules = {module for frames in passes for file, _, module in frames if not name_of(file)}
        return Outline(
            forwards=stacks("forward"),
            backwards=stacks("backward"),
            updates=stacks("update"),
            optimizers=stacks("optimizer"),
            loaders=stacks("loader", dataset),
            libraries=sorted({module.partition(".")[0] for module in modules}),
        )
