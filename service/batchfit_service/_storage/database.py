"""Opens SQLite or PostgreSQL and brings its schema up to date."""

from __future__ import annotations

import contextlib
import fcntl
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.pool import NullPool

from batchfit import BatchfitError

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the revisions inside this package; a clone has them at its top.
REVISIONS = (
    _PACKAGE / "_alembic" if (_PACKAGE / "_alembic").is_dir() else _PACKAGE.parents[1] / "alembic"
)
_MIGRATION_LOCK = 0x6261746368666974
# As many as FastAPI has threads, with some for the scheduler.
_POOL = {"pool_size": 10, "max_overflow": 40, "pool_timeout": 10}
_FORMS = "use sqlite:///FILE or postgresql://USER@HOST/NAME"


@contextlib.contextmanager
def open_database(address: str) -> Iterator[Engine]:
    url = _parse(address)
    try:
        engine = _sqlite(url) if url.get_backend_name() == "sqlite" else _postgresql(url)
        with contextlib.ExitStack() as stack:
            stack.callback(engine.dispose)
            _migrate(engine)
            stack.pop_all()
    except (OSError, sqlite3.Error, DBAPIError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        raise BatchfitError(f"the database {_shown(url)} cannot be opened: {cause}") from None
    try:
        yield engine
    finally:
        engine.dispose()


def now(session: Session) -> float:
    """By the database's clock, on which services on different machines agree."""
    if session.get_bind().dialect.name == "sqlite":
        return time.time()
    return float(session.scalars(select(func.extract("epoch", func.clock_timestamp()))).one())


def _parse(address: str) -> URL:
    try:
        url = make_url(address) if "://" in address else URL.create("sqlite", database=address)
    except (ArgumentError, ValueError):
        raise BatchfitError(f"the database's address cannot be read; {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise BatchfitError(f"the database must be a SQLite file or PostgreSQL; {_FORMS}")
    return URL.create("sqlite", database=str(Path(str(url.database)).expanduser().absolute()))


def _shown(url: URL) -> str:
    """Without a password, which a query may hold too."""
    return f"{url.database} on {url.host}" if url.host else str(url.database)


def _sqlite(url: URL) -> Engine:
    path = Path(str(url.database))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    engine = create_engine(url, **_POOL)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    for setting in ("busy_timeout=30000", "journal_mode=WAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {setting}")


def _postgresql(url: URL) -> Engine:
    # Without time-outs, a server that vanishes would hold every request for minutes.
    timeouts = {"connect_timeout": 5, "tcp_user_timeout": 10_000}
    options = {name: value for name, value in timeouts.items() if name not in url.query}
    try:
        return create_engine(url, pool_pre_ping=True, connect_args=options, **_POOL)
    except ImportError:
        fix = 'run `pip install ".[postgres]"` in a clone of batchfit'
        raise BatchfitError(f"PostgreSQL needs the package psycopg; {fix}") from None


def upgrade(connection: Connection, revision: str) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(REVISIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def _migrate(engine: Engine) -> None:
    known = [script.revision for script in ScriptDirectory(REVISIONS).walk_revisions()]
    with _alone(engine) as connection:
        current = MigrationContext.configure(connection).get_current_revision()
        if current == known[0]:
            return
        if current and current not in known:
            raise BatchfitError(
                f"the database {_shown(engine.url)} has schema {current}, from a newer batchfit; "
                f"this one knows up to {known[0]}. Upgrade batchfit."
            )
        if current and engine.dialect.name == "sqlite":
            _back_up(Path(str(engine.url.database)), current)
        upgrade(connection, "head")
    if current and engine.dialect.name == "sqlite":
        _compact(engine)


@contextlib.contextmanager
def _alone(engine: Engine) -> Iterator[Connection]:
    """One transaction, which a second service that starts at the same moment waits for."""
    if engine.dialect.name != "sqlite":
        with engine.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection
        return
    # Turning on WAL does not wait for other connections.
    with Path(f"{engine.url.database}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with engine.begin() as connection:
            # Python's driver would not begin a transaction for schema changes by itself.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection


def _back_up(path: Path, revision: str) -> None:
    """A revision that removes secrets has a `clean_backup`, which removes them from the copy."""
    copy = path.with_name(f"{path.name}.schema-{revision}.bak")
    copy.touch(0o600)
    with (
        contextlib.closing(sqlite3.connect(path)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
    engine = create_engine(URL.create("sqlite", database=str(copy)), poolclass=NullPool)
    with engine.begin() as connection:
        for script in ScriptDirectory(REVISIONS).iterate_revisions("head", revision):
            if clean := getattr(script.module, "clean_backup", None):
                clean(connection)
    _compact(engine)


def _compact(engine: Engine) -> None:
    """Otherwise, what was overwritten would stay in SQLite's free pages and in its log."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM")
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
