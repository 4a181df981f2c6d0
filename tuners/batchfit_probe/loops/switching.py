"""Another setting for a program that is already running."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Switch:
    """The loader's settings are its own where they are None."""

    batch_size: int
    workers: int | None = None
    prefetch_factor: int | None = None
    pin_memory: bool | None = None
    # A mixed precision for the models' calls; None for the program's own.
    dtype: str | None = None
