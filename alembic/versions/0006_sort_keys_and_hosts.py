"""Keys that sort numbers by their value, and the machine behind each recommendation"""

import re
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_JOBS = sa.table("jobs", sa.column("id"), sa.column("report", sa.JSON))
_RECOMMENDATIONS = sa.table(
    "recommendations", sa.column("position"), sa.column("job_id"), sa.column("record", sa.JSON)
)


def upgrade() -> None:
    for table in ("jobs", "recommendations"):
        column = sa.Column("model_sort_key", sa.Text(), nullable=False, server_default="")
        op.add_column(table, column)
        _fill_keys(table)
    _fill_hosts()


def _fill_keys(table: str) -> None:
    connection = op.get_bind()
    changes = [
        {"at": position, "title": _sort_key(name or model), "model": _sort_key(model)}
        for position, name, model in connection.execute(
            sa.text(f"SELECT position, name, model FROM {table}")
        )
    ]
    if changes:
        keys = "title_key = :title, model_sort_key = :model"
        connection.execute(sa.text(f"UPDATE {table} SET {keys} WHERE position = :at"), changes)


def _fill_hosts() -> None:
    """A report at a time, since all of them may not fit in memory."""
    connection, rows = op.get_bind(), _RECOMMENDATIONS.c
    for position, job_id in connection.execute(sa.select(rows.position, rows.job_id)).all():
        report = connection.scalar(sa.select(_JOBS.c.report).where(_JOBS.c.id == job_id))
        if host := ((report or {}).get("environment") or {}).get("host"):
            record = connection.scalar(sa.select(rows.record).where(rows.position == position))
            update = _RECOMMENDATIONS.update().where(rows.position == position)
            connection.execute(update.values(record=record | {"host": host}))


def _sort_key(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).casefold()
    folded = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"0*([0-9]+)", lambda number: f"{len(number[1]):03}{number[1]}", folded)
