"""A page has no flags, so the remedies on it name descriptor keys."""

from __future__ import annotations

import re

_KEYS = {
    "device": "device",
    "interpreter": "interpreter",
    "objective": "objective",
    "framework": "framework",
    "dataset": "dataset.source",
    "input": "dataset.inputs",
    "allow-uploads": "allow_uploads",
}
# Only after these words is a flag batchfit's, and not one of the user's script.
_BEFORE = "add|pass|with|or|leave"
_FLAG = re.compile(rf"\b({_BEFORE}) --({'|'.join(_KEYS)})\b(?: (?!out\b)(\S*[^\s.,;)]))?")
_SET = re.compile(r"--set (?:'([\w.]+)=([^']*)'|([\w.]+)=([^\s`,]+))")


def with_keys(message: str) -> str:
    def key_for(flag: re.Match[str]) -> str:
        return f"{flag[1]} {_KEYS[flag[2]]}" + (f": {flag[3]}" if flag[3] else "")

    message = _SET.sub(lambda found: ": ".join(filter(None, found.groups())), message)
    return _FLAG.sub(key_for, message)
