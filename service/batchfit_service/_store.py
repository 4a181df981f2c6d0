"""Every read and write of the database."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import Engine, Select, delete, func, or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import sessionmaker

from batchfit import Report, Spec, Trial
from batchfit._fingerprint import question_key
from batchfit._resources import OPEN_STATUSES, Job, Page, StoredRecommendation
from batchfit_service._tables import JobRow, RecommendationRow, TrialRow

_Item = TypeVar("_Item")
_LOOKUP_DEPTH = 50


class Store:
    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin

    def add_job(self, spec: Spec, device: str, idempotency_key: str | None) -> Job:
        """The new job, or the one that already has this key."""
        row = JobRow(
            id=uuid.uuid4().hex,
            status="queued",
            device=device,
            spec=spec.model_dump(mode="json"),
            idempotency_key=idempotency_key,
            created_at=datetime.now(UTC),
        )
        try:
            with self._transaction() as session:
                session.add(row)
        except IntegrityError:
            with self._transaction() as session:
                row = session.scalars(
                    select(JobRow).filter_by(idempotency_key=idempotency_key)
                ).one()
        return _job(row)

    def job(self, job_id: str) -> Job | None:
        with self._transaction() as session:
            row = session.scalar(select(JobRow).filter_by(id=job_id))
        return None if row is None else _job(row)

    def jobs(self, status: str | None, cursor: int | None, limit: int) -> Page[Job]:
        query = select(JobRow).filter_by(status=status) if status else select(JobRow)
        return self._page(query, JobRow.position, cursor, limit, _job)

    def open_jobs_by_device(self) -> dict[str, int]:
        query = select(JobRow.device, func.count()).where(JobRow.status.in_(OPEN_STATUSES))
        with self._transaction() as session:
            return dict(session.execute(query.group_by(JobRow.device)).all())

    def claim(self, devices: Sequence[str]) -> Job | None:
        """Mark the oldest job queued for these devices as running."""
        queued = select(JobRow).where(JobRow.device.in_(devices), JobRow.status == "queued")
        oldest = queued.with_only_columns(func.min(JobRow.position)).scalar_subquery()
        start = update(JobRow).where(JobRow.position == oldest, JobRow.status == "queued")
        start = start.values(status="running", started_at=datetime.now(UTC))
        with self._transaction() as session:
            row = session.scalar(start.returning(JobRow))
        return None if row is None else _job(row)

    def add_trial(self, job_id: str, trial: Trial) -> None:
        record = trial.model_dump(mode="json")
        with self._transaction() as session:
            session.add(TrialRow(job_id=job_id, number=trial.number, record=record))

    def trials(self, job_id: str) -> list[Trial]:
        query = select(TrialRow.record).filter_by(job_id=job_id).order_by(TrialRow.number)
        with self._transaction() as session:
            return [Trial.model_validate(record) for record in session.scalars(query)]

    def set_log(self, job_id: str, text: str) -> None:
        with self._transaction() as session:
            session.execute(update(JobRow).filter_by(id=job_id).values(log=text))

    def log(self, job_id: str) -> str:
        with self._transaction() as session:
            return session.scalar(select(JobRow.log).filter_by(id=job_id)) or ""

    def finish(self, job_id: str, report: Report, was: str = "running") -> bool:
        """End a job and store its recommendation; False if its status is no longer `was`."""
        now = datetime.now(UTC)
        end = update(JobRow).filter_by(id=job_id, status=was)
        end = end.values(
            status=report.status, report=report.model_dump(mode="json"), finished_at=now
        )
        with self._transaction() as session:
            if session.scalar(end.returning(JobRow.id)) is None:
                return False
            if report.status == "succeeded":
                session.add(_recommendation_row(job_id, report, now))
        return True

    def delete_job(self, job_id: str) -> bool:
        """False while the job is open."""
        ended = delete(JobRow).where(JobRow.id == job_id, JobRow.status.not_in(OPEN_STATUSES))
        with self._transaction() as session:
            return session.scalar(ended.returning(JobRow.id)) is not None

    def recommendations(
        self,
        model: str | None,
        device: str | None,
        mode: str | None,
        cursor: int | None,
        limit: int,
    ) -> Page[StoredRecommendation]:
        row = RecommendationRow
        exact = {name: value for name, value in (("model", model), ("mode", mode)) if value}
        query = select(row).filter_by(**exact)
        if device:
            of_kind = row.device.startswith(f"{device}:", autoescape=True)
            named = row.device_name.icontains(device, autoescape=True)
            query = query.where(or_(row.device == device, of_kind, named))
        return self._page(query, row.position, cursor, limit, _recommendation)

    def answers(self, key: str) -> list[tuple[StoredRecommendation, dict[str, str]]]:
        """The latest recommendations for a question, each with its files' digests."""
        query = select(RecommendationRow).filter_by(question_key=key)
        query = query.order_by(RecommendationRow.position.desc()).limit(_LOOKUP_DEPTH)
        with self._transaction() as session:
            return [(_recommendation(row), row.files) for row in session.scalars(query)]

    def _page(
        self,
        query: Select[Any],
        position: Any,
        cursor: int | None,
        limit: int,
        convert: Callable[[Any], _Item],
    ) -> Page[_Item]:
        """Newest first."""
        if cursor is not None:
            query = query.where(position < cursor)
        with self._transaction() as session:
            rows = session.scalars(query.order_by(position.desc()).limit(limit + 1)).all()
        next_cursor = str(rows[limit - 1].position) if len(rows) > limit else None
        return Page(items=[convert(row) for row in rows[:limit]], next_cursor=next_cursor)


def _job(row: JobRow) -> Job:
    fields = {name: getattr(row, name) for name in Job.model_fields}
    # SQLite forgets the time zone.
    times = {k: v for k, v in fields.items() if isinstance(v, datetime) and v.tzinfo is None}
    return Job(**fields | {name: value.replace(tzinfo=UTC) for name, value in times.items()})


def _recommendation(row: RecommendationRow) -> StoredRecommendation:
    return StoredRecommendation.model_validate(row.record)


def _recommendation_row(job_id: str, report: Report, now: datetime) -> RecommendationRow:
    assert report.recommendation is not None
    assert report.environment is not None
    device = report.environment.devices[0]
    columns = {
        "job_id": job_id,
        "model": report.spec.model.source,
        "mode": report.spec.mode,
        "device_name": device.name,
    }
    stored = StoredRecommendation.model_validate(
        {**dict(report.recommendation), **columns}
        | {"fingerprint": report.fingerprint, "created_at": now}
        | {"memory_budget_bytes": report.memory_budget_bytes}
    )
    return RecommendationRow(
        **columns,
        device=stored.device,
        question_key=question_key(report.spec, device),
        files=report.workload.files if report.workload else {},
        record=stored.model_dump(mode="json"),
    )
