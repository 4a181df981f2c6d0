"""Whether the database can take a result, which a read does not show."""

from __future__ import annotations

import time

from sqlalchemy import Engine, select, update

from batchfit_service._storage.tables import HealthRow

# Anyone may ask, and must not wear the disk out with it.
_WRITE_EVERY_SECONDS = 1.0


class Health:
    """Checks the database for /healthz and /metrics."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._written_at = float("-inf")

    def check(self) -> None:
        """Raises the database's error."""
        is_due = time.monotonic() - self._written_at > _WRITE_EVERY_SECONDS
        # A new value each time, since SQLite does not write an unchanged row.
        write = update(HealthRow).values(checked_at=time.time())
        with self._engine.begin() as connection:
            connection.execute(write if is_due else select(HealthRow.id))
        if is_due:
            self._written_at = time.monotonic()
