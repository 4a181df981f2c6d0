"""Brings back a database that an earlier release wrote, from its SQLite dump."""

import json
import sqlite3
from contextlib import closing

from sqlalchemy import MetaData, create_engine, text

from batchfit_service._storage import database


def _loaded(dump, file=":memory:"):
    connection = sqlite3.connect(file)
    connection.executescript(dump.read_text())
    return connection


def stored_reports(dump):
    """By job id, as JSON values."""
    with closing(_loaded(dump)) as old:
        rows = old.execute("SELECT id, report FROM jobs")
        return {job_id: json.loads(report or "null") for job_id, report in rows}


def restore(dump, url):
    """Into PostgreSQL, by building that release's schema and copying the rows."""
    if url.startswith("sqlite"):
        _loaded(dump, url.removeprefix("sqlite:///")).close()
        return
    source = create_engine("sqlite://", creator=lambda: _loaded(dump))
    target = create_engine(database._parse(url))
    (tables := MetaData()).reflect(source)
    with source.connect() as old, target.begin() as new:
        database.upgrade(new, old.scalar(text("SELECT version_num FROM alembic_version")))
        for table in tables.sorted_tables:
            rows = [dict(row) for row in old.execute(table.select()).mappings()]
            # The migrations have filled these two.
            if rows and table.name not in ("alembic_version", "health"):
                new.execute(table.insert(), rows)
        for table, key in (("jobs", "position"), ("runs", "id"), ("recommendations", "position")):
            sequence = f"pg_get_serial_sequence('{table}', '{key}')"
            new.execute(text(f"SELECT setval({sequence}, max({key})) FROM {table}"))
    source.dispose()
    target.dispose()
