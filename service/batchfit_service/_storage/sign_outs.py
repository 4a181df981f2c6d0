"""The cookies that were signed out before they expired, for all services on the database."""

from __future__ import annotations

import contextlib
import time

from sqlalchemy import Engine, delete, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import sessionmaker

from batchfit_service._storage.tables import SignOutRow


class SignOuts:
    """A cookie is known by its claim, which signs nobody in."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine).begin
        self._known: set[str] = set()

    def add(self, claim: str, expires_at: float) -> None:
        """While the database is away, it holds in this service alone."""
        self._known.add(claim)
        with contextlib.suppress(SQLAlchemyError), self._transaction() as session:
            session.execute(delete(SignOutRow).where(SignOutRow.expires_at < time.time()))
            session.add(SignOutRow(claim=claim, expires_at=expires_at))

    def holds(self, claim: str) -> bool:
        """While the database is away, the dashboard must still load and say so."""
        with contextlib.suppress(SQLAlchemyError), self._transaction() as session:
            self._known.update(session.scalars(select(SignOutRow.claim)))
        return claim in self._known
