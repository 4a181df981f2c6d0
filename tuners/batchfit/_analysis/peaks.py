"""Each device's measured matrix-product peak, kept between jobs."""

from __future__ import annotations

import contextlib
import hashlib
import math
from pathlib import Path

from batchfit._home import home, write_private


def _file(key: tuple[object, ...]) -> Path:
    return home() / "peaks" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def cached_peak(key: tuple[object, ...]) -> float | None:
    with contextlib.suppress(OSError, ValueError):
        if 0 < (peak := float(_file(key).read_text())) < math.inf:
            return peak
    return None


def keep_peak(key: tuple[object, ...], peak: float) -> None:
    with contextlib.suppress(OSError):  # a read-only home only costs the next job a moment
        write_private(_file(key), repr(peak))
