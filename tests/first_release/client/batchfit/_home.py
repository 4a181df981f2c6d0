"""batchfit's own folder, and the files through which a client finds a local service."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import tempfile
from pathlib import Path

import platformdirs
import psutil

DEFAULT_URL = "http://127.0.0.1:8470"


def home() -> Path:
    return Path(
        os.environ.get("BATCHFIT_HOME") or platformdirs.user_data_dir("batchfit")
    ).expanduser()


def ensure_token(name: str) -> str:
    path = home() / name
    if not path.exists() or not path.read_text().strip():
        write_private(path, secrets.token_urlsafe(32) + "\n")
    path.chmod(0o600)
    return path.read_text().strip()


def announce(url: str) -> None:
    record = {"url": url, "pid": os.getpid(), "started": psutil.Process().create_time()}
    write_private(home() / "service.json", json.dumps(record))


def withdraw() -> None:
    """A second service may have taken the file over since."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        if json.loads((file := home() / "service.json").read_text())["pid"] == os.getpid():
            file.unlink()


def local_service() -> tuple[str, str | None] | None:
    """The URL and token of the service that runs from this folder, if it is still alive.

    Once it has ended, anyone may be listening on its port, so the token is not offered.
    """
    with contextlib.suppress(OSError, ValueError, KeyError, psutil.Error):
        record = json.loads((home() / "service.json").read_text())
        process = psutil.Process(record["pid"])
        is_same = abs(process.create_time() - record["started"]) < 2
        if is_same and process.status() != psutil.STATUS_ZOMBIE:
            token = home() / "token"
            return record["url"], token.read_text().strip() if token.exists() else None
    return None


def write_private(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file is owner-only from its creation, and renaming it is atomic.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)
