"""Opens the database and brings its schema up to date."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from batchfit import BatchfitError

_HERE = Path(__file__).resolve().parent
# The wheel carries the revisions inside this package; a clone has them at its top.
_REVISIONS = _HERE / "_alembic" if (_HERE / "_alembic").is_dir() else _HERE.parents[1] / "alembic"


@contextmanager
def open_database(url: str) -> Iterator[Engine]:
    """The migrated database, held by this service alone."""
    path = _sqlite_path(url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_name(path.name + ".lock").open("w")
        path.touch(0o600)
    except OSError as error:
        raise BatchfitError(f"the database {path} cannot be opened: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another service is using {path}; stop it, or set another BATCHFIT_HOME"
            raise BatchfitError(message) from None
        engine = create_engine(make_url("sqlite://").set(database=str(path)))
        event.listen(engine, "connect", _configure_sqlite)
        try:
            _migrate(engine, path)
            yield engine
        finally:
            engine.dispose()


def _sqlite_path(url: str) -> Path:
    if "://" not in url:
        return Path(url).expanduser().absolute()
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    if (
        not parsed
        or parsed.get_backend_name() != "sqlite"
        or parsed.database in (None, "", ":memory:")
    ):
        raise BatchfitError("the database must be a SQLite file, such as sqlite:///batchfit.db")
    return Path(str(parsed.database)).expanduser().absolute()


def _configure_sqlite(connection: Any, _: object) -> None:
    for setting in ("busy_timeout=30000", "journal_mode=WAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {setting}")


def _migrate(engine: Engine, path: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(_REVISIONS).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            # Python's driver would not begin a transaction for schema changes by itself.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError as error:
        message = f"{path} was written by a newer batchfit ({error}); upgrade batchfit"
        raise BatchfitError(message) from None
    except DBAPIError as error:
        raise BatchfitError(f"the database {path} cannot be opened: {error.orig}") from None
