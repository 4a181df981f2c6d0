"""batchfit's own folder, and the files through which a client finds a local service."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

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
    """Each service has a file of its own."""
    record = {"url": url, "pid": os.getpid(), "started": psutil.Process().create_time()}
    for file in home().glob("services/*.json"):
        if not _if_alive(file):
            file.unlink(missing_ok=True)
    write_private(_own_file(), json.dumps(record))


def withdraw() -> None:
    with contextlib.suppress(OSError):
        _own_file().unlink()


def _own_file() -> Path:
    return home() / f"services/{os.getpid()}.json"


def local_service(url: str | None = None) -> tuple[str, str | None] | None:
    """The URL and token of a live service that runs from this folder: the one at `url`, or else
    the latest.

    Once it has ended, anyone may be listening on its port, so the token is not offered.
    """
    if not (urls := [record["url"] for record in _live_services()]):
        return None
    token = None
    with contextlib.suppress(OSError):
        token = (home() / "token").read_text().strip()
    return url if url and url in urls else urls[0], token


def _live_services() -> list[dict[str, Any]]:
    """The latest first."""
    files = home().glob("services/*.json")
    return sorted(filter(None, map(_if_alive, files)), key=lambda record: -record["started"])


def _if_alive(file: Path) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        record: dict[str, Any] = json.loads(file.read_text())
        process = psutil.Process(record["pid"])
        is_same = abs(process.create_time() - record["started"]) < 2
        if is_same and record["url"] and process.status() != psutil.STATUS_ZOMBIE:
            return record
    return None


def write_private(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file is owner-only from its creation, and renaming it is atomic.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


def keep_newest(folder: Path, most: int) -> None:
    """Removes its other JSON files."""
    for old in sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)[:-most]:
        old.unlink(missing_ok=True)
