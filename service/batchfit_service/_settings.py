"""How a service was asked to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """The flags of `batchfit serve`."""

    host: str
    port: int
    database: str
    # The folders whose code and data jobs may use, resolved.
    allowed: Sequence[Path]
    allowed_hosts: Sequence[str]
    # None runs jobs on this machine.
    ray_address: str | None
    max_queue: int
    # How long a job waits for a device that no node has.
    device_wait: float
