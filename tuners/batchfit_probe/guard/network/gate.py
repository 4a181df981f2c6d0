"""Decides which uploads are sent, and records the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from batchfit_probe.guard.journal import Journal

_PORTS = {"http": 80, "https": 443, "ftp": 21, "ssh": 22, "scp": 22, "sftp": 22}
_STORES = {"s3": "s3.amazonaws.com", "gs": "storage.googleapis.com"}


class Destination(NamedTuple):
    """Where data goes. It is shown in reports, so `path` is empty where it may be a secret."""

    host: str
    port: int | None = None
    path: str = ""
    bucket: str | None = None

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def remedy(self) -> str:
        return (
            f"batchfit stops a trial's uploads and deletions on {self.address}, because each trial "
            f"would repeat them. To send them, pass --allow-uploads {self.bucket or self.host}"
        )


def server_of(url: str) -> Destination:
    """The host and port of a URL, or of `HOST:PORT`."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        return Destination(parts.hostname or "unknown-host", parts.port or _PORTS.get(parts.scheme))
    except ValueError:
        return Destination("unknown-host")


def object_at(url: str, endpoint: str | None = None) -> Destination:
    """The place of a URL such as `s3://bucket/key` or `hdfs://host/path`."""
    scheme, _, rest = url.partition("://")
    name, _, key = rest.partition("?")[0].partition("/")
    if scheme not in _STORES:
        return server_of(url)._replace(path=f"/{key}")
    return server_of(endpoint or _STORES[scheme])._replace(path=f"/{name}/{key}", bucket=name)


class Gate:
    """Every hook asks it before a write."""

    def __init__(self, allowed: Sequence[str], journal: Journal) -> None:
        self._allowed = {entry.lower() for entry in allowed}
        self._journal = journal
        self.stopped_paths: set[str] = set()

    @property
    def allows_all(self) -> bool:
        return "all" in self._allowed

    def stops(self, action: str, place: Destination) -> bool:
        """If true, the write has been recorded and the caller must leave it out."""
        names = ("all", place.host, place._replace(port=None).address, place.address, place.bucket)
        if any(name and name.lower() in self._allowed for name in names):
            self.note_host(place)
            return False
        self._journal.record("upload", f"{action} {place.address}{place.path}")
        self.stopped_paths.add(place.path)
        return True

    def note_host(self, place: Destination) -> None:
        self._journal.record("host", place.address)
