"""Masks the secrets in a script's arguments and in its command, and puts them back."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from batchfit._secrets.finding import MASK, Span, in_word, is_name, masked, merged

# A secret of this length is never part of another text by chance.
DISTINCTIVE_LENGTH = 12
_SHELL_WORD = re.compile(r"""(?:[^\s'"]++|'[^']*+'|"[^"]*+")++""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def secrets_in(argv: Sequence[str]) -> list[list[Span]]:
    """For each argument."""
    found = [in_word(word, before) for before, word in zip(["", *argv], argv, strict=False)]
    values = {word[s.start : s.end] for word, own in zip(argv, found, strict=True) for s in own}
    # The same secret may also be given to a flag with an innocent name.
    for value in (value for value in values if len(value) >= DISTINCTIVE_LENGTH):
        for word, own in zip(argv, found, strict=True):
            if value in word and value not in MASK:
                own += [Span(*again.span()) for again in re.finditer(re.escape(value), word)]
    return found


def mask_arguments(argv: Sequence[str]) -> list[str]:
    return list(map(masked, argv, secrets_in(argv)))


def has_masks(argv: Sequence[str]) -> bool:
    return any(MASK in word for word in argv)


def restore_arguments(argv: Sequence[str], originals: Sequence[str]) -> list[str]:
    """Each masked argument gets its value from `originals`, if they have the same text around the
    mask and the same flag. So a password does not follow an edited URL to another host."""
    unused = list(zip(_places(mask_arguments(originals)), originals, strict=True))
    restored = []
    for place, word in zip(_places(argv), argv, strict=True):
        found = next((pair for pair in unused if pair[0] == place), None) if MASK in word else None
        if found:
            unused.remove(found)
        restored.append(found[1] if found else word)
    return restored


def mask_command(command: str) -> str:
    return _with_words(command, mask_arguments)


def restore_command(command: str, argv: Sequence[str]) -> str:
    """`argv` are the arguments that the command was made of. It has their secrets in the same
    order, but may differ around them, where a placeholder was filled."""
    spans = zip(argv, map(merged, secrets_in(argv)), strict=True)
    values = [word[span.start : span.end] for word, own in spans for span in own]
    if len(values) != command.count(MASK):
        return command
    rest = iter(values)
    return _with_words(
        command, lambda words: [re.sub(MASK, lambda _: next(rest), w) for w in words]
    )


def _places(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in zip(["", *argv], argv, strict=False):
        yield before if is_name(before) and not word.startswith("-") else "", word


def _with_words(command: str, change: Callable[[list[str]], list[str]]) -> str:
    """Only the words that change are quoted anew, so `&&` stays an operator."""
    words = [_QUOTED.sub(r"\1\2", word) for word in _SHELL_WORD.findall(command)]
    pairs = zip(words, change(words), strict=True)

    def written(match: re.Match[str]) -> str:
        old, new = next(pairs)
        return match[0] if new == old else shlex.quote(new)

    return _SHELL_WORD.sub(written, command)
