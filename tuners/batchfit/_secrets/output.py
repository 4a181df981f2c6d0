"""Masks a script's secrets wherever they turn up again: in its output, in messages, in records."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

from pydantic import BaseModel

from batchfit._secrets.arguments import DISTINCTIVE_LENGTH, mask_arguments, mask_command, secrets_in
from batchfit._secrets.finding import MASK, Span, masked
from batchfit._secrets.names import words_of

_Value = TypeVar("_Value")
# Of a secret this long, any distinctive piece is masked too, since lines are cut and wrapped.
_LONG = 20
# The end of a line this long may have been cut off, and with it all but the start of a secret.
_LONG_LINE = re.compile(r"(?m)^.{200,}$")
_SHORTEST_START = 3
_USUAL_NAMES = ("password", "passwd", "pass", "pwd", "pw", "secret", "token", "key", "auth")
_PUNCTUATION = r"(?:\x1b\[[\d;]*m|[^\w\n]){1,60}?"


class Redactor:
    """Knows the secrets of one list of arguments. It is false if they have none."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._forms: set[str] = set()
        names = set(_USUAL_NAMES)
        for word, spans in zip(argv, secrets_in(argv), strict=True):
            for span in spans:
                self._forms |= _forms_of(word[span.start : span.end])
                names.update(words_of(span.name)[-1:])
        self._pieces = {
            form[start : start + DISTINCTIVE_LENGTH]
            for form in self._forms
            if len(form) >= _LONG
            for start in range(len(form) - DISTINCTIVE_LENGTH + 1)
        }
        public = " ".join(mask_arguments(argv)) if self._forms else ""
        self._patterns = [_pattern(form, sorted(names), public) for form in self._forms]

    def __bool__(self) -> bool:
        return bool(self._forms)

    def text(self, text: str) -> str:
        if not self:
            return text
        return MASK.join(masked(part, self._spans(part)) for part in text.split(MASK))

    def unfinished(self, text: str) -> str:
        """For output that may go on. An end that could be the start of a secret is held back."""
        starts = [_start_at_end(text, len(text), form, 1) for form in self._forms]
        return self.text(text[: min(starts, default=len(text))])

    def record(self, value: _Value) -> _Value:
        """A record or its JSON, with every text masked. A `spec` is left to the caller."""
        return cast("_Value", self._walk(value)) if self else value

    def _walk(self, value: Any, key: str = "") -> Any:
        if key == "spec":
            return value
        if isinstance(value, str):
            if key == "command":
                return mask_command(value)
            # A dtype or a status that equals a short password did not come from it.
            is_chance = value in self._forms and len(value) < DISTINCTIVE_LENGTH
            return value if is_chance else self.text(value)
        if isinstance(value, BaseModel):
            fields = {name: self._walk(item, name) for name, item in vars(value).items()}
            return value if fields == vars(value) else value.model_copy(update=fields)
        if isinstance(value, dict):
            return {name: self._walk(item, name) for name, item in value.items()}
        return type(value)(map(self._walk, value)) if isinstance(value, list | tuple) else value

    def _spans(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            yield from (Span(*found.span(found.lastindex or 0)) for found in pattern.finditer(text))
        for start in range(len(text) - DISTINCTIVE_LENGTH + 1) if self._pieces else ():
            if text[start : start + DISTINCTIVE_LENGTH] in self._pieces:
                yield Span(start, start + DISTINCTIVE_LENGTH)
        for line in _LONG_LINE.finditer(text):
            for form in self._forms:
                if (start := _start_at_end(text, line.end(), form, _SHORTEST_START)) < line.end():
                    yield Span(start, line.end())


def _forms_of(secret: str) -> set[str]:
    """As a script may print it: escaped by `repr`, JSON, a shell or a URL, or without its quotes.
    Of `user:password`, the password may appear alone."""
    plain = {secret, unquote(secret), secret.strip("\"'"), secret.rpartition(":")[2]}
    forms = {
        form
        for text in plain
        for form in (
            text,
            repr(text)[1:-1],
            json.dumps(text)[1:-1],
            quote(text, safe="", errors="replace"),
            shlex.quote(text).removeprefix("'").removesuffix("'"),
        )
    }
    return forms - {""}


def _pattern(secret: str, names: Sequence[str], public: str) -> re.Pattern[str]:
    """The more a secret could be an ordinary word or number, the more it takes to mask it."""
    literal = re.escape(secret)
    if len(secret) >= DISTINCTIVE_LENGTH:
        return re.compile(literal)
    end = r"(?![^\W_]|\.\d)"
    places = [f"(?i:{'|'.join(names)})\\d?{_PUNCTUATION}({literal}){end}", f":({literal})@"]
    is_ordinary = len(secret) < (8 if secret.isalpha() or secret.isdigit() else 6)
    if not is_ordinary and secret not in public and secret not in _USUAL_NAMES:
        places.append(f"(?:(?<![^\\W_])|\\x1b\\[[\\d;]*m)({literal}){end}")
    return re.compile("|".join(places))


def _start_at_end(text: str, end: int, secret: str, shortest: int) -> int:
    """Where `text[:end]` ends in a part of the secret's start; `end` if it does not."""
    for length in range(min(len(secret) - 1, end), shortest - 1, -1):
        if text[end - length] == secret[0] and text.endswith(secret[:length], 0, end):
            return end - length
    return end
