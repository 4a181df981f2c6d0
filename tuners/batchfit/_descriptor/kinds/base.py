"""What every kind of job declares."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from batchfit._descriptor.names import Source

# A descriptor's values by dotted key, without those that are at their defaults.
Keys = Mapping[str, Any]


class Kind:
    """A job may be of several kinds, such as a script that is tuned for learning. It takes every
    key that no kind `adds`, and those that its own kinds add, less those that one `refuses`."""

    name: ClassVar[str]
    # A job is of this kind if each key's value, as text, matches; a default is the empty text.
    # The dashboard's form matches them too, so they must also be JavaScript's patterns.
    when: ClassVar[Mapping[str, str]]
    # Keys that only it takes, with what any other job is told.
    adds: ClassVar[Mapping[str, str]] = {}
    # Keys that it does not take, with what it is told. `KEY=VALUE` refuses one value.
    refuses: ClassVar[Mapping[str, str]] = {}

    def holds(self, keys: Keys) -> bool:
        return all(re.search(pattern, str(keys.get(key, ""))) for key, pattern in self.when.items())

    def refusals(self, keys: Keys) -> Iterator[tuple[str, str]]:
        """Each of these keys that it refuses, with the reason."""
        for entry, reason in self.refuses.items():
            key, _, value = entry.partition("=")
            given = keys.get(key)
            if given and (not value or value in (given if isinstance(given, list) else [given])):
                yield key, reason

    def check(self, keys: Keys) -> None:
        """Raises a `conflict` for what it needs of the values, beyond the declared keys."""


class Mode(Kind):
    """What a step does. Every job is of exactly one such kind."""

    # What its rates count.
    samples: ClassVar[str] = "samples"
    tokens: ClassVar[str] = "tokens"
    # Whether its steps can be timed with the user's loader.
    times_loader: ClassVar[bool] = True
    # Whether a call is a single step, so that only many calls show how they spread.
    needs_many_calls: ClassVar[bool] = True


class ProgramKind(Kind):
    """What brings the model and the loop. Every job is of exactly one such kind."""

    # Whether it is started as a program, and so chooses its device and is only watched.
    starts_itself: ClassVar[bool] = False

    def framework(self, source: Source, root: Path) -> str:
        """The one that its files import; `auto` if they do not tell."""
        return "auto"

    def why_not_runnable(self, source: Source, root: Path, framework: str) -> str | None:
        """As far as its files tell. `framework` is the descriptor's."""
        return None

    def why_not_over_rest(self, source: Source) -> str | None:
        """For a source that lies in an allowed folder."""
        return None

    def has_recipe(self, keys: Keys, has_size: bool) -> bool:
        """Whether it trains in a way of the user's own, which a larger batch could harm."""
        return True

    def check_learnable(self, keys: Keys) -> None:
        """Raises a `conflict` if it lacks something that `objective: learning` needs."""
