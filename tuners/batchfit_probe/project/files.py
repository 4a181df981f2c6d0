"""Digests of the files that an answer rests on."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import functools
import hashlib
import itertools
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

# It begins the last part of a dataset's pattern, as in `data/*/**.jpg`.
SAMPLES = "**"
_MOST_SAMPLES, _MOST_SAMPLED_FOLDERS = 1000, 2000
# Of a larger file, evenly spaced chunks and its size stand for the whole.
_CHUNK, _WHOLE_UP_TO, _SAMPLED_CHUNKS = 2**20, 2**30, 256
_CHUNK_OF_A_SAMPLE, _CHUNKS_OF_A_SAMPLE = 2**13, 4
# A file this short may hold little but a password.
_SHORT_BYTES = 4096
_CHECKSUM_BYTES, _CHECKSUM_ROUNDS = 2, 20_000
# A file's times are too coarse to vouch for one that was written just now.
_SETTLED_SECONDS = 2

_T = TypeVar("_T")


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def digest(path: Path) -> str:
    """The SHA-256 of what the path stands for.

    - A file: its content.
    - A folder: the names and sizes under it.
    - `FOLDER/*ENDING`: the names in that folder.
    - `FOLDER/**ENDING`, where `*` may stand for folders: the first files' names and contents.
    """
    if is_pattern(path.name) and not path.exists():
        if path.name.startswith(SAMPLES):
            return _samples_digest(path)
        return _cached(_names_digest, path.parent, path.name[1:])
    if path.is_dir():
        listing = [(str(file.relative_to(path)), _size(file)) for file in sorted(_under(path))]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    _require_regular(path)
    return _cached(_content_digest, path, _WHOLE_UP_TO, _CHUNK, _SAMPLED_CHUNKS)


def discreet_digest(path: Path) -> str:
    """Like `digest`, but of a short file only a slow 16-bit checksum. Whoever has the report could
    confirm a guess at a password with a full digest; this also fits one wrong guess in 65,536."""
    if path.is_file() and path.stat().st_size <= _SHORT_BYTES:
        return _cached(_checksum, path)
    return digest(path)


def is_unchanged(path: Path, recorded: str) -> bool:
    """`recorded` is from either kind of digest."""
    with contextlib.suppress(OSError, ValueError):
        is_checksum = len(recorded) == 2 * _CHECKSUM_BYTES
        return (discreet_digest if is_checksum else digest)(path) == recorded
    return False


def is_pattern(name: str) -> bool:
    return name.rpartition("/")[2].startswith("*")


def is_sample_of(name: str, pattern: str) -> bool:
    """Whether a dataset's pattern stands for this file."""
    glob = pattern.replace("[", "[[]")
    return name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, glob)


def _require_regular(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "not a regular file", str(path))


def _cached(read: Callable[..., _T], path: Path, *arguments: object) -> _T:
    """Reads a file or a folder's names again only once they have changed."""
    found = path.stat()
    if time.time() - found.st_ctime <= _SETTLED_SECONDS:
        return read(path, *arguments)
    version = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return _read_once(read, path, arguments, version)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=16384)
def _read_once(
    read: Callable[..., object], path: Path, arguments: tuple[object, ...], _version: object
) -> Any:
    return read(path, *arguments)


def _names_digest(folder: Path, ending: str) -> str:
    names = (entry.name for entry in os.scandir(folder))
    seen = sorted(name for name in names if name.endswith(ending) and _is_data(name))
    return hashlib.sha256(repr(seen).encode()).hexdigest()


def _samples_digest(pattern: Path) -> str:
    *parts, last = pattern.parts
    fixed = [*parts, "*"].index("*")
    top = Path(*parts[:fixed])
    visited = itertools.islice(_walk(top, parts[fixed:]), _MOST_SAMPLED_FOLDERS)
    folders = (folder for folder in visited if len(folder.parts) == len(parts))
    ending = last.removeprefix(SAMPLES)
    files = (f / name for f in folders for name in _first_names(f, ending, are_folders=False))
    samples = []
    for file in itertools.islice(files, _MOST_SAMPLES):
        chunks = _CHUNK_OF_A_SAMPLE, _CHUNKS_OF_A_SAMPLE
        with contextlib.suppress(OSError):
            _require_regular(file)
            found = _cached(_content_digest, file, chunks[0] * chunks[1], *chunks)
            samples.append((str(file.relative_to(top)), found))
    if not samples:
        raise FileNotFoundError(errno.ENOENT, "no file matches", str(pattern))
    return hashlib.sha256(repr(samples).encode()).hexdigest()


def _walk(top: Path, parts: list[str]) -> Iterator[Path]:
    """The folders that match, and those on the way to them."""
    yield top
    for name in _first_names(top, "", are_folders=True) if parts[:1] == ["*"] else parts[:1]:
        yield from _walk(top / name, parts[1:])


def _first_names(folder: Path, ending: str, are_folders: bool) -> list[str]:
    with contextlib.suppress(OSError):
        return _cached(_scan, folder, ending, are_folders)
    return []


def _scan(folder: Path, ending: str, are_folders: bool) -> list[str]:
    entries = (e for e in os.scandir(folder) if e.name.endswith(ending) and _is_data(e.name))
    return sorted(e.name for e in entries if e.is_dir() == are_folders)[:_MOST_SAMPLES]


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


def _content_digest(path: Path, whole_up_to: int, chunk: int, chunks: int) -> str:
    is_whole = (size := path.stat().st_size) <= whole_up_to
    found = hashlib.sha256(b"" if is_whole else b"%d" % size)
    with path.open("rb") as file:
        for start in range(0, size, chunk if is_whole else size // chunks):
            file.seek(start)
            found.update(file.read(chunk))
    return found.hexdigest()


def _checksum(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.pbkdf2_hmac(
        "sha256", content, b"batchfit", _CHECKSUM_ROUNDS, _CHECKSUM_BYTES
    ).hex()
