"""The placeholders in a script's arguments."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import Any

from batchfit._descriptor.names import SETTINGS
from batchfit._descriptor.sections import conflict

_IN_BRACES = re.compile(r"(?<![$\w])\{([\w-]+)\}")
# A whole argument, or all that follows its `=`.
_WHOLE_VALUE = re.compile(r"(?:[^{}]*=)?\{([\w-]{1,40})\}")
_ESCAPED = re.compile(r"\{([\w-]{1,40})(!*)!\}")
# The objectives that never choose a learning rate.
_FIXED_RATE = ("throughput", "largest", "energy")
_LEAST_LIKENESS = 0.85
# `${learning_rate}` is a reference of the script's own, as in Hydra, and is never filled in.
RATE = re.compile(r"(?<!\$)\{learning_rate\}")


def check_placeholders(keys: Mapping[str, Any]) -> None:
    """Each must be spelled rightly, and have a value."""
    argv = keys.get("model.argv", [])
    named = {name for word in argv for name in _IN_BRACES.findall(word)}
    _refuse_misspellings(argv)
    is_given = "baseline.learning_rate" in keys
    if "learning_rate" in named and not is_given and keys.get("objective") in _FIXED_RATE:
        fix = "write the rate in its place, or set `baseline.learning_rate`"
        raise conflict("model.argv", f"{{learning_rate}} has no value; {fix}")


def unescaped(word: str) -> str:
    """`{batch_size!}` reaches the script as `{batch_size}`. Other names need no escape."""
    return _ESCAPED.sub(lambda m: f"{{{m[1]}{m[2]}}}" if _meant(m[1]) else m[0], word)


def _refuse_misspellings(argv: list[str]) -> None:
    """Within a longer value, such as `runs/{date}`, a name in braces is the script's own."""
    for name in {match[1] for match in map(_WHOLE_VALUE.fullmatch, argv) if match}:
        if (meant := _meant(name)) not in (None, name):
            fix = f"did you mean {meant!r}? If it is for the script, write {{{name}!}}"
            raise conflict("model.argv", f"unknown placeholder {{{name}}}; {fix}")


def _meant(name: str) -> str | None:
    """The placeholder that it spells, rightly or not. One word is near many everyday words, as
    `dtype` is to `type`, so it must have the same letters."""
    letters = re.sub("[-_]", "", name.lower())
    for known in SETTINGS:
        own = known.replace("_", "")
        is_near = "_" in known and difflib.get_close_matches(letters, [own], 1, _LEAST_LIKENESS)
        if is_near or (letters[:1] == own[0] and sorted(letters) == sorted(own)):
            return known
    return None
