"""The user's own functions within a trainer, whose conditions a run to its end must meet."""

from __future__ import annotations

import inspect
import linecache
import sysconfig
from collections.abc import Iterable
from types import FunctionType
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def functions_of(owners: Iterable[Any]) -> list[FunctionType]:
    """Their methods, and the functions that they hold."""
    holders = (holder for owner in owners for holder in (owner, *type(owner).__mro__))
    members = (member for holder in holders for member in getattr(holder, "__dict__", {}).values())
    found = {inspect.unwrap(member) for member in members if type(member) is FunctionType}
    return [f for f in found if type(f) is FunctionType and _is_own(f.__code__.co_filename)]


def sources_of(owners: Iterable[Any]) -> dict[str, str]:
    """By their files' names. Only the caller's process has the text of a notebook's cell."""
    files = {function.__code__.co_filename for function in functions_of(owners)}
    return {file: "".join(linecache.getlines(file)) for file in files}


def _is_own(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not is_installed and not file.startswith((_STANDARD_LIBRARY, "<frozen"))
