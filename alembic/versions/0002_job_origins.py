"""Which client sent a job, and which job it goes on from"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("submitted_by", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("resumed_from", sa.String(length=32), nullable=True))
