"""The figures of each process, for a script that runs as several."""

from __future__ import annotations

from batchfit._records.base import Record


class RankTiming(Record):
    """One rank's part in a block of steps."""

    samples: int
    """How many of the samples were its own."""
    peak_memory_bytes: int | None = None
    """The most memory that it has used so far."""
    behind_seconds: float | None = None
    """How much later than the earliest rank it reached the model, in a mean pass."""


class Rank(Record):
    """One process of the answer. They are listed in the order of their ranks."""

    device: str
    """The id of the device that it ran on."""
    samples_per_second: float | None = None
    """Its share of the throughput; null where the other ranks were only pretended."""
    peak_memory_bytes: int | None = None
    """The most memory that it used."""
    behind_seconds: float | None = None
    """How much later than the earliest rank it reached the model, in a mean pass. Ranks wait for
    each other, so this shows a slow one where the rates do not."""
    is_slowest: bool = False
    """Whether it is the one that the others wait for."""
