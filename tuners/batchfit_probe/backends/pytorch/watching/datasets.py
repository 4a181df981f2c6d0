"""Tells whether a loader would give the same data with workers.

Each worker reads a copy of the dataset that is made as the epoch begins, and is then thrown away.
That is the same as reading the original only if nothing in it changes during an epoch.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import itertools
import random
import sys
import types
import zlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch

STREAM = "each worker would read the whole of its IterableDataset"

_MOST_SNAPSHOTS, _MOST_PARTS, _DEEPEST = 24, 2000, 8
# Of a container: how many items are looked into, and how many are compared.
_FIRST_ITEMS, _MOST_ITEMS = 16, 200_000
_RANDOM, _FILE = "random generator", "file"


class DatasetWatch:
    """Compares each dataset after an epoch's first batch with itself after later ones."""

    def __init__(self) -> None:
        # By the loader's number: its id, and what stands against workers.
        self.found: dict[int, tuple[int, str | None]] = {}
        self._first: dict[int, dict[str, Hashable]] = {}
        self._open_files: dict[int, set[str]] = {}
        self._snapshots: collections.Counter[int] = collections.Counter()

    def before_epoch(self, loader: Any, number: int) -> None:
        if number in self.found or len(self.found) >= _MOST_SNAPSHOTS:
            return
        state, cause = _state_of(loader), None
        generators = _of_kind(state, _RANDOM) if loader.num_workers else []
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            cause = STREAM
        elif generators and not loader.worker_init_fn:
            cause = _cause(generators[0], state)
        self.found[number] = id(loader), cause
        self._open_files[number] = {*_of_kind(state, _FILE)}

    def after_batch(self, loader: Any, number: int, position: int) -> None:
        own, cause = self.found.get(number, (0, "unseen"))
        is_due = position & (position - 1) == 0 and self._snapshots[number] < _MOST_SNAPSHOTS
        if cause or not is_due:
            return
        self._snapshots[number] += 1
        state = _state_of(loader)
        # A file that is opened on first use is opened by each worker for itself.
        for name in {*_of_kind(state, _FILE)} - self._open_files[number]:
            del state[name]
        if position == 1:
            self._first[number] = state
        first = self._first.get(number, {})
        if changed := [name for name in first if state.get(name, first[name]) != first[name]]:
            self.found[number] = own, _cause(changed[0], state)


def _cause(name: str, state: Mapping[str, Hashable]) -> str:
    if name in _of_kind(state, _RANDOM):
        return f"workers would repeat the numbers of its random generator, {name}"
    if name in _of_kind(state, _FILE):
        return f"workers would share the position in its open file, {name}"
    return f"{name} changes during an epoch, and workers would each keep a copy of their own"


def _of_kind(state: Mapping[str, Hashable], kind: str) -> list[str]:
    return [name for name, seen in state.items() if isinstance(seen, tuple) and seen[0] == kind]


def _state_of(loader: Any) -> dict[str, Hashable]:
    """A summary of each part, by its name. A library's own bookkeeping is left out."""
    state: dict[str, Hashable] = {}
    # PyTorch seeds the global generators in each worker.
    numpy = sys.modules.get("numpy.random.mtrand")
    seen = {id(random.random.__self__), id(torch.default_generator), id(getattr(numpy, "_rand", 0))}  # type: ignore[attr-defined]
    parts = [("dataset", loader.dataset, False, 0), ("collate_fn", loader.collate_fn, False, 0)]
    for name, value, is_own, depth in itertools.islice(parts, _MOST_PARTS):
        with contextlib.suppress(Exception):  # any of the user's objects may object
            if isinstance(value, int | float | str | None):
                state |= {name: repr(value)[:100]} if is_own else {}
            elif id(value) not in seen:
                seen.add(id(value))
                if summary := _generator_or_file(value) or (is_own and _contents(value)):
                    state[name] = summary
                inner = _parts(name, value, is_own) if depth < _DEEPEST else ()
                parts += [(*part, depth + 1) for part in inner]
    return state


def _generator_or_file(value: Any) -> Hashable:
    if isinstance(value, random.Random):
        return _RANDOM, hash(value.getstate())
    if isinstance(value, torch.Generator):
        return _RANDOM, hash(tuple(value.get_state().tolist()))
    if type(value).__module__.startswith("numpy.random") and not callable(value):
        numbers = value.get_state() if hasattr(value, "get_state") else value.bit_generator.state
        return _RANDOM, repr(numbers)
    return (_FILE, value.tell()) if isinstance(value, io.IOBase) and value.readable() else None


def _contents(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return "version", value._version
    if type(value).__name__ == "ndarray":
        return "values", zlib.crc32(value.flat[:: value.size // _MOST_ITEMS | 1].tobytes())
    if isinstance(value, dict | list | set | collections.deque):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        return "items", len(value), hash(tuple(map(id, items)))
    return ("cached", value.cache_info().currsize) if hasattr(type(value), "cache_info") else None


def _parts(name: str, value: Any, is_own: bool) -> Iterator[tuple[str, Any, bool]]:
    """Each with its name, and whether the project's own code keeps it."""
    if isinstance(value, types.FunctionType):
        if _is_users(value):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield from ((key, cell.cell_contents, True) for key, cell in cells)
            used = (key for key in value.__code__.co_names if key in value.__globals__)
            yield from ((key, value.__globals__[key], True) for key in used)
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield name, value.__self__, is_own
    elif isinstance(value, functools.partial):
        yield from ((name, part, True) for part in (value.func, value.args, value.keywords))
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        first = itertools.islice(items, _FIRST_ITEMS)
        yield from ((f"{name}[{key!r:.20}]", part, is_own) for key, part in first)
    elif not isinstance(value, types.ModuleType | type | torch.Tensor):
        kinds = list(filter(_is_users, type(value).__mro__))
        for owner in (value, *kinds):
            for key, part in getattr(owner, "__dict__", {}).items():
                if key not in ("__init__", "__dict__", "__doc__", "__module__"):
                    yield f"{name}.{key}", part, bool(kinds)


def _is_users(code: Any) -> bool:
    module = code.__module__
    file = getattr(sys.modules.get(module), "__file__", None) or "-packages/"
    return "-packages/" not in file and module.partition(".")[0] not in sys.stdlib_module_names
