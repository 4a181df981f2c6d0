"""Refuses a document that would cost too much, where possible before it is parsed."""

from __future__ import annotations

import re
from collections.abc import Mapping

from batchfit._errors import SpecError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000
_MAX_BITS = 256

TOO_DEEP = "is nested more than {} levels deep; flatten it"
TOO_MANY = "holds more than {:,} values, aliases expanded; shorten it"

# Each matches to the end if it is not closed, so that no text is scanned twice.
_TOML_TEXT = (
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}',
    r"'''(?:[^']++|'(?!''))*+'{0,5}",
    r'"(?:[^"\\]++|\\.)*+"?',
    r"'[^']*+'?",
    r"#[^\n]*+",
)


def check_json(text: str, values: int, objects: int) -> None:
    """Parsing takes some thirty times the text's size. The marks within texts count too, which
    the limits leave room for."""
    if text.count(",") + text.count("[") > values:
        raise ValueError(TOO_MANY.format(values))
    if text.count("{") > objects:
        raise ValueError(f"holds more than {objects:,} objects; shorten it")


def check_toml(text: str) -> None:
    """tomllib's memory grows with the square of a dotted key's length."""
    bare = re.sub("|".join(_TOML_TEXT), "", text, flags=re.DOTALL)
    # No value needs more than three of these.
    if sum(map(bare.count, ".,=[{")) > 3 * MAX_VALUES:
        raise ValueError(TOO_MANY.format(MAX_VALUES))
    if any(part.count(".") > MAX_DEPTH for part in re.split(r"[,=\n]", bare)):
        raise ValueError(TOO_DEEP.format(MAX_DEPTH))


def check_size(
    data: object,
    file: str | None = None,
    values: int = MAX_VALUES,
    depth: int = MAX_DEPTH,
    characters: int = 2 * MAX_BYTES,
) -> None:
    """Bound depth and size before anything walks the data recursively."""
    pending, count, length = [(data, 1)], 1, 0
    while pending:
        value, level = pending.pop()
        problem = None
        if level > depth + 1:
            problem = TOO_DEEP.format(depth)
        elif isinstance(value, Mapping | list | tuple):
            items = [*value, *value.values()] if isinstance(value, Mapping) else value
            if (count := count + len(items)) > values:
                raise SpecError([("", TOO_MANY.format(values))], file)
            pending += [(item, level + 1) for item in items]
        elif isinstance(value, int) and value.bit_length() > _MAX_BITS:
            problem = "holds a number too large to mean anything; correct it"
        elif isinstance(value, str) and (length := length + len(value)) > characters:
            problem = f"holds more than {characters:,} characters, aliases expanded; shorten it"
        elif isinstance(value, str):
            problem = encoding_problem(value)
        if problem:
            raise SpecError([("", problem)], file)


def encoding_problem(text: str) -> str | None:
    """Reports are JSON, so they cannot hold the bytes of another encoding, which Python keeps in
    arguments and file names as lone surrogates."""
    if text.isascii() or not (found := re.search("[\ud800-\udfff]", text)):
        return None
    near = text[max(0, found.start() - 60) : found.end() + 20]
    if not "\udc80" <= found[0] <= "\udcff":
        return f"{near!a} is not valid Unicode; retype it"
    spelled = ascii(near).replace("\\udc", "\\x")
    return f"{spelled} holds a byte that is not UTF-8; retype it, or rename that file or folder"


def short(value: object, most: int = 4096) -> object:
    """For a text that is taken apart word by word."""
    texts = value if isinstance(value, list | tuple) else [value]
    if sum(len(text) for text in texts if isinstance(text, str)) > most:
        raise ValueError(f"is longer than {most:,} characters; shorten it")
    return value
