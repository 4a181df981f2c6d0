"""Charges a block its fair share of the updates, wherever it falls in the loop's accumulation."""

from __future__ import annotations

import time
from collections.abc import Callable

from batchfit_probe.loops.events import Backward, Event, Updated


class UpdateTimer:
    """Times a block's first update: from the end of its last backward pass to the next batch, so
    with clipping, schedulers and callbacks. That waits for the device twice."""

    def __init__(self, synchronize: Callable[[], None], ends_update: Callable[[], bool]) -> None:
        """`ends_update` says whether the loop is on the last batch of an update."""
        self._synchronize, self._ends_update = synchronize, ends_update
        self._seconds = 0.0
        self._updates = 0
        self._has_updated = False
        self._began: float | None = None

    def begin_block(self) -> None:
        self._updates = 0

    def record(self, event: Event) -> None:
        if isinstance(event, Updated):
            self._has_updated = True
        elif isinstance(event, Backward) and not self._updates and self._ends_update():
            self._synchronize()
            self._began = time.perf_counter()

    def end_batch(self) -> None:
        if self._has_updated and self._began is not None:
            self._synchronize()
            self._seconds = time.perf_counter() - self._began
        self._updates += self._has_updated
        self._has_updated, self._began = False, None

    def seconds_owed(self, fair_updates: float) -> float:
        """Negative where the block held more updates than that."""
        return (fair_updates - self._updates) * self._seconds
