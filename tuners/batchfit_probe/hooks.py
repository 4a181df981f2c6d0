"""Ways to see what a script does without changing it."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_listeners: dict[str, list[Callable[..., object]]] = {}


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replace a function or method by `around(original, ...)`, if this version has it."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **keys: Any) -> Any:
        return around(original, *args, **keys)

    setattr(owner, name, wrapper)


def rebind(name: str, old: object, new: object) -> None:
    """Replace `old` in every module that has already imported it as `name`."""
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute, even `__dict__`, would load it.
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            if names.get(name) is old:
                names[name] = new


def on_audit(event: str, listener: Callable[..., object]) -> None:
    """Every audit hook is called for every event, so all listeners share one."""
    if not _listeners:
        sys.addaudithook(_dispatch)
    _listeners.setdefault(event, []).append(listener)


def _dispatch(event: str, details: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(*details)


def after_import(name: str, change: Callable[[Any], object]) -> None:
    """Call `change` with a module once the script has imported it."""
    if name in sys.modules:
        change(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.waiting.setdefault(name, []).append(change)


class _Finder:
    """Leaves the finding to the other finders, and adds a step to the loader."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], object]]] = {}

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if (changes := self.waiting.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            # Libraries also look for a package without importing it.
            self.waiting[name] = changes

        def execute(original: Callable[[ModuleType], None], module: ModuleType) -> None:
            original(module)
            for change in self.waiting.pop(module.__name__, ()):
                change(module)

        if spec and spec.loader:
            wrap(spec.loader, "exec_module", execute)
        return spec


_FINDER = _Finder()
