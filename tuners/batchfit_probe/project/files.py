"""Digests of the files that an answer rests on."""

from __future__ import annotations

import errno
import functools
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

_CHUNK = 2**20
# Of a larger file, evenly spaced chunks and its size stand for the whole.
_WHOLE_UP_TO, _SAMPLED_CHUNKS = 2**30, 256
# A file's times are too coarse to vouch for one that was written just now.
_SETTLED_SECONDS = 2


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def digest(path: Path) -> str:
    """Of a file's content, of the names and sizes under a folder, or for `FOLDER/*ENDING` of the
    names in that folder."""
    if path.name.startswith("*") and not path.exists():
        names = (entry.name for entry in os.scandir(path.parent))
        seen = sorted(name for name in names if name.endswith(path.name[1:]) and _is_data(name))
        return hashlib.sha256(repr(seen).encode()).hexdigest()
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        listing = [(str(file.relative_to(path)), _size(file)) for file in sorted(_under(path))]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
    read = _content_digest if is_settled else _content_digest.__wrapped__
    return read(path, found.st_size, (found.st_ino, found.st_mtime_ns, found.st_ctime_ns))


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _under(folder: Path) -> Iterator[Path]:
    """Through links too, as a dataset reads it, but each folder once."""
    seen = set()
    for top, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(top)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(top, name) for name in names)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # a link that leads nowhere
        return file.lstat().st_size


@functools.lru_cache(maxsize=16384)
def _content_digest(path: Path, size: int, _version: object) -> str:
    is_whole = size <= _WHOLE_UP_TO
    found = hashlib.sha256(b"" if is_whole else b"%d" % size)
    with path.open("rb") as file:
        for start in range(0, size, _CHUNK if is_whole else size // _SAMPLED_CHUNKS):
            file.seek(start)
            found.update(file.read(_CHUNK))
    return found.hexdigest()
