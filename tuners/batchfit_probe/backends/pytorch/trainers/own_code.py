"""The user's own functions within a trainer, whose conditions a run to its end must meet."""

from __future__ import annotations

import inspect
import linecache
import sysconfig
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_Key = tuple[str, str, int]


class OwnCode(NamedTuple):
    """Read in the caller's process: a copied function forgets its file, and a notebook's cell has
    none on disk."""

    files: dict[_Key, str]
    texts: dict[str, str]

    @classmethod
    def of(cls, owners: Iterable[Any]) -> OwnCode:
        files = {_key(function): function.__code__.co_filename for function in _functions(owners)}
        files = {key: file for key, file in files.items() if _is_own(file)}
        return cls(files, {file: "".join(linecache.getlines(file)) for file in files.values()})

    def within(self, copies: Iterable[Any]) -> list[FunctionType]:
        """Those of the owners' copies, each with its file's name again."""
        found = list({function for function in _functions(copies) if _key(function) in self.files})
        for function in found:
            function.__code__ = function.__code__.replace(co_filename=self.files[_key(function)])
        return found


def _functions(owners: Iterable[Any]) -> Iterator[FunctionType]:
    """Their methods, and the functions that they hold."""
    for owner in owners:
        for holder in (owner, *type(owner).__mro__):
            for member in getattr(holder, "__dict__", {}).values():
                inner = inspect.unwrap(member) if type(member) is FunctionType else None
                if type(inner) is FunctionType:
                    yield inner


def _key(function: FunctionType) -> _Key:
    return function.__module__, function.__code__.co_name, function.__code__.co_firstlineno


def _is_own(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not is_installed and not file.startswith((_STANDARD_LIBRARY, "<frozen"))
