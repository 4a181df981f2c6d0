"""The exceptions that callers see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from batchfit._secrets.finding import in_text, masked


class BatchfitError(Exception):
    """Base of every error that batchfit raises on purpose."""


class Problem(NamedTuple):
    """What is wrong at one dotted key."""

    key: str
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}" if self.key else self.message


class SpecError(BatchfitError, ValueError):
    """A descriptor cannot be used. `problems` holds each dotted key with what is wrong there."""

    def __init__(self, problems: Iterable[tuple[str, str]], file: str | None = None) -> None:
        # A message may quote a command line that was put in the wrong place.
        self.problems = [Problem(key, masked(text, in_text(text))) for key, text in problems]
        self.file = file
        super().__init__(self.problems, file)

    def __str__(self) -> str:
        prefix = f"{self.file}: " if self.file else ""
        return "\n".join(f"{prefix}{problem}" for problem in self.problems)


class JobError(BatchfitError):
    """Ends a job; becomes the report's `error`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
