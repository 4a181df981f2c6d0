"""Alembic's entry point. The service passes its own connection; see docs/contributing.md."""

from alembic import context
from sqlalchemy import Connection, create_engine

from batchfit_service._storage.tables import Base


def migrate(connection: Connection) -> None:
    # Batch mode lets SQLite, which cannot alter columns, rebuild a table instead.
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    with create_engine(context.get_x_argument(as_dictionary=True)["url"]).begin() as opened:
        migrate(opened)
