"""What rank 0 and the other ranks say to each other."""

from __future__ import annotations

from dataclasses import dataclass

from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.scripts.messages import Launch


@dataclass(frozen=True)
class Go:
    """Lets a rank run until it has made `limit` updates, or so many backward passes."""

    limit: float
    counts_updates: bool = True
    # For a test of training; see `Losses.is_frozen` and `Watcher.split_batches`.
    is_frozen: bool = True
    part_size: int | None = None


@dataclass(frozen=True)
class Pause:
    """Asks for a `Reading`, and holds the rank until the next `Go`."""

    # Whether rank 0 stands at the limit of the latest `Go`.
    is_at_limit: bool


@dataclass(frozen=True)
class Reading:
    """What a rank has done since the last pause."""

    # In proportion to its samples.
    work: int
    # The mean moment at which its passes reached a point where ranks may wait for each other.
    passes: int
    arrival: float
    peak_memory_bytes: int | None
    held_bytes: int | None
    has_ended: bool = False


@dataclass(frozen=True)
class Order:
    """All that a new rank needs."""

    rank: int
    framework: str
    device_kind: str
    cap: int | None
    target: str
    root: str
    plan: GuardPlan
    launch: Launch
    argv: list[str]
    go: Go = Go(1)
    # Rank 0's updates and backward passes so far.
    counts: tuple[int, int] = (0, 0)
