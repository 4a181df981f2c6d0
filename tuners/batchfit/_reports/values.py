"""Shows the values of descriptors in a line of text."""

from __future__ import annotations

import json
import os
import unicodedata
from collections.abc import Mapping
from typing import Any

_LONGEST_VALUE, _CONTEXT = 120, 40


def flattened(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        is_section = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def shown(value: object) -> str:
    return _shortened(_as_text(value))


def shown_apart(then: object, now: object) -> tuple[str, str]:
    """Two different values, spelled so that a reader sees the difference. Long ones are shown
    from just before it."""
    for spell in (_as_text, _quoted, _escaped):
        before, after = spell(then), spell(now)
        if _looks(before) != _looks(after):
            break
    same = len(os.path.commonprefix([before, after]))  # noqa: RUF071
    if same < _LONGEST_VALUE - _CONTEXT:
        return _shortened(before), _shortened(after)
    start = same - _CONTEXT
    return _shortened(f"...{before[start:]}"), _shortened(f"...{after[start:]}")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) and value.strip() else _quoted(value)


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return "unset" if value is None else text if text.isprintable() else json.dumps(value)


def _escaped(value: object) -> str:
    return json.dumps(value, separators=(",", ":")).replace(" ", "\\u0020")


def _looks(text: str) -> list[str]:
    """Tables and web pages run spaces together, some characters do not show, and some letters
    have two codes."""
    visible = "".join(c for c in text if c.isprintable() or c.isspace())
    return unicodedata.normalize("NFKC", visible).split()


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
