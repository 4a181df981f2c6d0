"""Keys that search and sort alike on every database, a row for health checks, and sign-outs"""

import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("jobs", "recommendations"):
        op.add_column(name, sa.Column("title_key", sa.Text(), nullable=False, server_default=""))
        op.add_column(name, sa.Column("search_key", sa.Text(), nullable=False, server_default=""))
    _fill_keys()
    op.create_table(
        "health",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("checked_at", sa.Double(), nullable=False),
    )
    op.execute("INSERT INTO health (id, checked_at) VALUES (1, 0)")
    op.create_table(
        "sign_outs",
        sa.Column("claim", sa.String(length=64), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )


def _fill_keys() -> None:
    connection, devices_of = op.get_bind(), {}
    for table, job, device_name in (
        ("recommendations", "job_id", "device_name"),
        ("jobs", "id", "''"),
    ):
        query = f"SELECT position, {job}, name, model, device, {device_name} FROM {table}"
        changes = []
        for position, job_id, name, model, *device in connection.execute(sa.text(query)).all():
            devices_of.setdefault(job_id, []).extend(device)
            words = " ".join([name, model, *(devices_of[job_id] if table == "jobs" else device)])
            changes.append({"at": position, "title": _fold(name or model), "words": _fold(words)})
        if changes:
            keys = "title_key = :title, search_key = :words"
            connection.execute(sa.text(f"UPDATE {table} SET {keys} WHERE position = :at"), changes)


def _fold(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
