"""Which of a program's lines do its work, so that a patch can be written for them."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Work = Literal["forward", "backward", "update", "optimizer"]
_MOST_PLACES = 64


class Line(NamedTuple):
    """In one of the project's files, which is named from the root."""

    file: str
    number: int


# The project's own frames, the outermost first.
Stack = list[Line]
# All frames, each as its file, line and module.
_Frames = list[tuple[str, int, str]]


@dataclass(frozen=True)
class Outline:
    """The first call from each place."""

    # Of a model with gradients, of `backward` and of an optimizer's `step`.
    forwards: list[Stack] = field(default_factory=list)
    backwards: list[Stack] = field(default_factory=list)
    updates: list[Stack] = field(default_factory=list)
    # Where the optimizers were made, and the loader that feeds the steps. If a library made that
    # one, each loader over the same data.
    optimizers: list[Stack] = field(default_factory=list)
    loaders: list[Stack] = field(default_factory=list)
    # The packages that lie between the project and its backward passes.
    libraries: list[str] = field(default_factory=list)


class OutlineRecorder:
    """Keeps whole stacks, since only the session knows which files are the project's."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Work, int], _Frames] = {}
        self._loaders: dict[int | None, tuple[int, _Frames]] = {}

    def note(self, work: Work, place: int) -> None:
        if (work, place) not in self._seen and len(self._seen) < _MOST_PLACES:
            self._seen[work, place] = _frames()

    def note_loader(self, loader: int, dataset: int) -> None:
        """Both by their ids."""
        self._loaders[loader] = dataset, _frames()

    def outline(self, name_of: Callable[[str], str | None], loader: int | None) -> Outline:
        def stack(frames: _Frames) -> Stack:
            return [Line(name, line) for file, line, _ in frames if (name := name_of(file))]

        def stacks(wanted: Work) -> list[Stack]:
            return [stack(frames) for (work, _), frames in self._seen.items() if work == wanted]

        dataset, making = self._loaders.get(loader, (None, []))
        inner = itertools.takewhile(lambda frame: not name_of(frame[0]), reversed(making))
        is_own = {module.partition(".")[0] for *_, module in inner} <= {"batchfit_probe", "torch"}
        alike = [frames for own, frames in self._loaders.values() if own == dataset]
        passes = (frames for key, frames in self._seen.items() if key[0] == "backward")
        modules = {module for frames in passes for file, _, module in frames if not name_of(file)}
        return Outline(
            forwards=stacks("forward"),
            backwards=stacks("backward"),
            updates=stacks("update"),
            optimizers=stacks("optimizer"),
            loaders=list(map(stack, [making] if making and is_own else alike)),
            libraries=sorted({module.partition(".")[0] for module in modules}),
        )


def _frames() -> _Frames:
    return [
        (frame.f_code.co_filename, line, str(frame.f_globals.get("__name__")))
        for frame, line in traceback.walk_stack(sys._getframe(2))
    ][::-1]
