"""The database's tables. A change here needs a revision in alembic/versions/."""

from __future__ import annotations

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, ForeignKey, MetaData, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={"ix": "ix_%(column_0_label)s", "uq": "uq_%(column_0_label)s"}
    )
    type_annotation_map: ClassVar = {dict[str, Any]: JSON, datetime: DateTime(timezone=True)}


class JobRow(Base):
    __tablename__ = "jobs"

    # The order of arrival: the queue's order, and the cursor of lists.
    position: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(String(32), unique=True)
    status: Mapped[str] = mapped_column(String(16), index=True)
    device: Mapped[str] = mapped_column(String(64))
    spec: Mapped[dict[str, Any]]
    report: Mapped[dict[str, Any] | None]
    log: Mapped[str] = mapped_column(Text, default="", deferred=True)
    idempotency_key: Mapped[str | None] = mapped_column(String(255), unique=True)
    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class TrialRow(Base):
    __tablename__ = "trials"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    record: Mapped[dict[str, Any]]


class RecommendationRow(Base):
    __tablename__ = "recommendations"

    position: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    question_key: Mapped[str] = mapped_column(String(64), index=True)
    model: Mapped[str] = mapped_column(Text, index=True)
    device: Mapped[str] = mapped_column(String(64))
    device_name: Mapped[str] = mapped_column(Text)
    mode: Mapped[str] = mapped_column(String(16))
    # The digests of the project's files when it was measured.
    files: Mapped[dict[str, Any]]
    record: Mapped[dict[str, Any]]
