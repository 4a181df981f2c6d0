"""The diff of the files that an answer changes."""

from __future__ import annotations

import difflib


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """`name` is the file's path from the root.

    Raises:
        ValueError: No patch can hold the change. The message says why, as a clause.
    """
    old, new = (content.decode().splitlines(keepends=True) for content in (before, after))
    return "".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"))
