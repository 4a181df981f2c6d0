"""A job's time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from batchfit._search.bench import Stop


class JobClock:
    """Seconds since a job began, and whether it may go on."""

    def __init__(self, limit: float, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        # `limit` is lowered for parts of the job; `budget` is the whole job's.
        self.budget = self.limit = limit
        self.is_cancelled = is_cancelled
        self._started = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def remaining(self) -> float:
        return self.limit - self.elapsed()

    def set(self, elapsed: float) -> None:
        self._started = time.monotonic() - elapsed

    def check(self) -> None:
        if self.is_cancelled():
            raise Stop("cancelled")
        if self.remaining() < 0:
            raise Stop("time_limit")

    @contextlib.contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """An earlier limit, for one part of the job."""
        limit, self.limit = self.limit, min(self.limit, deadline)
        try:
            yield
        finally:
            self.limit = limit
