"""Replaces the contents of several files: all of them, or none."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path


def replace_all(contents: Mapping[Path, bytes]) -> None:
    """Each file is replaced by a finished one from beside it, so a full disk costs nothing, and
    neither does another name of the same file change.

    Raises:
        OSError: With the file that could not be written. All are then as they were.
    """
    with contextlib.ExitStack() as cleanup:
        new, old = {}, {}
        try:
            for path, content in contents.items():
                path.open("r+b").close()  # renaming would get past a file that is read-only
                new[path] = _beside(path, content, cleanup)
                old[path] = _beside(path, path.read_bytes(), cleanup)
            with contextlib.ExitStack() as undo:
                for path in contents:
                    undo.callback(old[path].replace, path)
                    new[path].replace(path)
                undo.pop_all()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def _beside(path: Path, content: bytes, cleanup: contextlib.ExitStack) -> Path:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".batchfit-", delete=False) as file:
        copy = Path(file.name)
        cleanup.callback(copy.unlink, missing_ok=True)
        file.write(content)
    # Only root may give a file away, but any member may give it to its group.
    for owner in (-1, path.stat().st_uid):
        with contextlib.suppress(PermissionError):
            os.chown(copy, owner, path.stat().st_gid)
    shutil.copystat(path, copy)
    os.utime(copy)
    return copy
