"""A file's content with a patch's hunks applied, exactly where they say."""

from __future__ import annotations

from collections.abc import Sequence

from batchfit._patches.hunks import Hunk, lines_of
from batchfit._secrets.finding import MASK


def as_lines(content: bytes) -> list[str]:
    """Bytes that are not UTF-8 become lone surrogates."""
    return lines_of(content.decode(errors="surrogateescape"))


def patched(content: bytes, hunks: Sequence[Hunk]) -> bytes | None:
    """None if the hunks do not fit. A mask in an old line stands for any text, and the masks in
    the added lines get the texts of those in the removed lines, in order."""
    old, position = as_lines(content), 0
    new: list[str] = []
    secrets: list[str] = []
    masked: list[int] = []
    for hunk in hunks:
        if not position <= hunk.old_start <= len(old):
            return None
        new += old[position : hunk.old_start]
        position = hunk.old_start
        for line in hunk.lines:
            sign, text = line[0], line[1:]
            if sign == "+":
                masked += [len(new)] if MASK in text else []
                new.append(text)
                continue
            if position == len(old) or (hidden := _behind_masks(text, old[position])) is None:
                return None
            if sign == "-":
                secrets += hidden
            else:
                new.append(old[position])
            position += 1
    if masked and sum(new[index].count(MASK) for index in masked) != len(secrets):
        return None
    rest = iter(secrets)
    for index in masked:
        first, *others = new[index].split(MASK)
        new[index] = first + "".join(next(rest) + part for part in others)
    return "".join(new + old[position:]).encode(errors="surrogateescape")


def _behind_masks(masked: str, line: str) -> list[str] | None:
    """None if the two differ elsewhere."""
    if MASK not in masked:
        return [] if masked == line else None
    first, *between, last = masked.split(MASK)
    if not (line.startswith(first) and line[len(first) :].endswith(last)):
        return None
    hidden, position, end = [], len(first), len(line) - len(last)
    for part in between:
        if (found := line.find(part, position + 1, end)) < 0:
            return None
        hidden.append(line[position:found])
        position = found + len(part)
    return [*hidden, line[position:end]]
