"""Encrypts the arguments that a job needs to run again, under a key in batchfit's own folder."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from batchfit import _home

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_FILE = "secrets-key"


def seal(argv: Sequence[str]) -> str:
    """Raises OSError if there is no key and none can be written."""
    return _cipher(_key() or _new_key()).encrypt(json.dumps(list(argv)).encode()).decode()


def unseal(sealed: str | None) -> list[str]:
    """Empty unless it was sealed with this folder's key."""
    if sealed and (key := _key()):
        from cryptography.fernet import InvalidToken

        with contextlib.suppress(InvalidToken):
            return list(json.loads(_cipher(key).decrypt(sealed.encode())))
    return []


def _cipher(key: bytes) -> Fernet:
    # A job without secrets runs where this package is missing, as `make gpu-check` needs.
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key).digest()))


def _path() -> Path:
    return _home.home() / KEY_FILE


def _key() -> bytes:
    with contextlib.suppress(OSError):
        return _path().read_bytes().strip()
    return b""


def _new_key() -> bytes:
    """Under a lock, so that two processes that begin together use the same one."""
    import fcntl  # Windows lacks it, and must get as far as being told so

    _home.home().mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(_path(), os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (key := file.read().strip()):
            os.fchmod(file.fileno(), 0o600)
            file.write((key := secrets.token_urlsafe(32).encode()) + b"\n")
    return key
