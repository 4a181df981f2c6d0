"""The database's tables. A change here needs a revision in alembic/versions/."""

from __future__ import annotations

import re
import unicodedata
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Double, ForeignKey, Index, MetaData, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    """The naming and column types that all tables share."""

    metadata = MetaData(
        naming_convention={"ix": "ix_%(column_0_N_label)s", "uq": "uq_%(column_0_N_label)s"}
    )
    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON,
        datetime: DateTime(timezone=True),
        float: Double,
        str: Text,
    }


class Listed:
    """`folded` text, since databases differ on case, accents and order beyond ASCII."""

    # The `sort_key` of what a list shows as the row's title, and of its model.
    title_key: Mapped[str] = mapped_column(server_default="")
    model_sort_key: Mapped[str] = mapped_column(server_default="")
    search_key: Mapped[str] = mapped_column(server_default="")


class JobRow(Listed, Base):
    """A job, from its submission on."""

    __tablename__ = "jobs"

    # The order of arrival.
    position: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(String(32), unique=True)
    status: Mapped[str] = mapped_column(String(16), index=True)
    spec: Mapped[dict[str, Any]]
    report: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    # The report's recommendation and error, so that a list need not read the rest.
    outcome: Mapped[dict[str, Any]] = mapped_column(default=dict)
    # Copies to search and sort by.
    name: Mapped[str]
    model: Mapped[str]
    mode: Mapped[str] = mapped_column(String(16))
    device: Mapped[str]
    samples_per_second: Mapped[float] = mapped_column(default=0.0)
    idempotency_key: Mapped[str | None] = mapped_column(String(255), unique=True)
    # Held while the job is open, by a job that identical requests share.
    shared_key: Mapped[str | None] = mapped_column(String(64), unique=True)
    is_cancelled: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    # A User-Agent, if one was sent.
    submitted_by: Mapped[str | None]
    resumed_from: Mapped[str | None] = mapped_column(String(32))
    # A script's arguments, encrypted, if they hold secrets. Every other column has those masked.
    sealed_argv: Mapped[str | None]


class RunRow(Base):
    """A job's work on one of its devices. These are what is queued."""

    __tablename__ = "runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    # queued, running or ended.
    status: Mapped[str] = mapped_column(String(16), index=True)
    # A `Need`: which devices will do.
    need: Mapped[dict[str, Any]]
    # When some service last had such a device, by the database's clock.
    takeable_at: Mapped[float]
    # Every write of a worker must name the current attempt.
    attempt: Mapped[int] = mapped_column(default=0)
    losses: Mapped[int] = mapped_column(default=0)
    # While it runs: the device, which no other run can then have, and who answers for it.
    slot: Mapped[str | None] = mapped_column("lane", unique=True)
    owner: Mapped[str | None]
    lease_until: Mapped[float] = mapped_column(default=0.0)
    report: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    log: Mapped[str] = mapped_column(default="", deferred=True)
    # Its phase and the time left, in words.
    progress: Mapped[str | None]


class TrialRow(Base):
    """A trial, numbered within its job and within its run."""

    __tablename__ = "trials"
    __table_args__ = (Index(None, "run_id", "number_in_run", unique=True),)

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int]
    number_in_run: Mapped[int]
    record: Mapped[dict[str, Any]]


class RecommendationRow(Listed, Base):
    """One device's answer, with the keys that it is found by."""

    __tablename__ = "recommendations"
    __table_args__ = (
        Index(None, "question_key", "position"),
        Index(None, "workload_id", "position"),
        Index(None, "model_key", "position"),
    )

    position: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    question_key: Mapped[str] = mapped_column(String(64))
    # Set where the report does not tell which of two descriptors it was given.
    other_question_key: Mapped[str | None] = mapped_column(String(64), index=True)
    fingerprint: Mapped[str] = mapped_column(String(64), index=True)
    workload_id: Mapped[str] = mapped_column(String(16))
    # The start of `model`, which can be too long for an index.
    model_key: Mapped[str] = mapped_column(String(200))
    name: Mapped[str]
    model: Mapped[str]
    mode: Mapped[str] = mapped_column(String(16))
    device: Mapped[str]
    device_name: Mapped[str]
    samples_per_second: Mapped[float]
    # What must be unchanged for it to hold: its files, its packages and its hub revision.
    sources: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    record: Mapped[dict[str, Any]]


class HealthRow(Base):
    """The one row that a health check writes."""

    __tablename__ = "health"

    id: Mapped[int] = mapped_column(primary_key=True)
    checked_at: Mapped[float]


class SignOutRow(Base):
    """A dashboard's cookie that no longer counts."""

    __tablename__ = "sign_outs"

    claim: Mapped[str] = mapped_column(String(64), primary_key=True)
    expires_at: Mapped[float]


def folded(*texts: str | None) -> str:
    """Without case and accents."""
    letters = unicodedata.normalize("NFKD", " ".join(map(as_text, texts))).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def sort_key(text: str) -> str:
    """Each number follows its count of digits, so that `run 16` comes before `run 106`."""
    return re.sub(r"0*([0-9]+)", lambda number: f"{len(number[1]):03}{number[1]}", folded(text))


def as_text(value: str | None) -> str:
    """PostgreSQL's text cannot hold a NUL."""
    return (value or "").replace("\0", "")


def in_utc(moment: datetime | None) -> datetime | None:
    """SQLite forgets the time zone."""
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
