"""Keeps what a script downloads before its first step, so that a job fetches it once."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from batchfit_probe.hooks import on_audit
from batchfit_probe.scripts.guards.guard import Guard

# A folder holds a download if a file this large was written to it after a request.
_LARGE_BYTES = 128 * 1024


class Downloads:
    """Other files must go: a script would resume from them, or refuse to overwrite them."""

    def __init__(self, store: Path, guard: Guard) -> None:
        self._store, self._guard = store, guard
        self._written: set[Path] = set()
        self._has_requested = self._is_done = False
        for kept in (path for path in store.rglob("*") if path.is_file()):
            with contextlib.suppress(OSError):
                link = guard.place("/" / kept.relative_to(store))
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(kept)
        on_audit("http.client.connect", lambda *_: setattr(self, "_has_requested", True))
        on_audit("open", lambda name, _, flags: self._note(name if flags & os.O_CREAT else None))
        on_audit("os.rename", lambda _, name, *__: self._note(name))

    def _note(self, name: object) -> None:
        is_wanted = self._has_requested and not self._is_done
        if is_wanted and isinstance(name, str | os.PathLike) and not os.path.lexists(name):
            self._written.add(Path(os.path.abspath(name)))  # noqa: PTH100

    def keep(self) -> None:
        self._is_done = True
        files = [f for f in self._written if f.is_file() and not self._guard.is_shared(f)]
        folders = {file.parent for file in files if file.stat().st_size >= _LARGE_BYTES}
        for file in (file for file in files if not folders.isdisjoint(file.parents)):
            with contextlib.suppress(OSError):
                kept = self._store / self._guard.original(file).relative_to("/")
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, kept)
