"""Jobs, with their trials and logs."""

from __future__ import annotations

import hashlib
import itertools
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from sqlalchemy import Engine, delete, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, sessionmaker, undefer

from batchfit import BatchfitError, Report, Spec, Trial
from batchfit._reports.lenient import read
from batchfit._reports.resources import OPEN_STATUSES, Job, Page
from batchfit._secrets.sealing import seal, unseal
from batchfit_service._storage.database import now
from batchfit_service._storage.needs import Need
from batchfit_service._storage.paging import Listing, page
from batchfit_service._storage.results import recommendation_rows
from batchfit_service._storage.tables import (
    JobRow,
    RunRow,
    TrialRow,
    as_text,
    folded,
    in_utc,
    sort_key,
)

# No service has vouched for a queued run's device for this long.
UNTAKEABLE_SECONDS = 8


class QueueFullError(BatchfitError):
    """No further job may be queued for now."""


class Jobs:
    """Stores and reads jobs. A row may be from a later version that shares the database."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin

    def add(
        self,
        spec: Spec,
        needs: Sequence[Need],
        idempotency_key: str | None = None,
        shared_key: str | None = None,
        most_queued: int | None = None,
        *,
        submitted_by: str | None = None,
        resumed_from: str | None = None,
        earlier: Mapping[Need, Sequence[Trial]] | None = None,
    ) -> Job:
        """The new job, or the one that already has one of these keys. `earlier` are the trials
        that each run goes on from."""
        row = _new_row(spec, needs, submitted_by)
        row.resumed_from = resumed_from
        if row.spec["model"]["argv"] != spec.model.argv:
            row.sealed_argv = seal(spec.model.argv)
        row.idempotency_key, row.shared_key = idempotency_key, shared_key
        # Before it is stored: a row that cannot be read back would break every list.
        job = _job(row, is_brief=True)
        try:
            with self._transaction() as session:
                if session.get_bind().dialect.name == "postgresql":
                    # One at a time, as in SQLite, so that the count below is exact.
                    session.execute(select(func.pg_advisory_xact_lock(1)))
                session.add(row)
                session.flush()
                queued = select(func.count()).select_from(JobRow).filter_by(status="queued")
                if most_queued is not None and session.scalars(queued).one() > most_queued:
                    raise QueueFullError(f"{most_queued} jobs are queued already; try again later")
                moment = now(session)
                numbers = itertools.count()
                for need in needs:
                    run = RunRow(
                        job_id=row.id, status="queued", need=vars(need), takeable_at=moment
                    )
                    session.add(run)
                    session.flush()
                    for trial in (earlier or {}).get(need, ()):
                        session.add(trial_row(row.id, next(numbers), run.id, trial))
        except IntegrityError:
            # Its holder may have ended just now, and so given the shared key up.
            return self.with_key(idempotency_key, shared_key) or self.add(
                spec,
                needs,
                idempotency_key,
                shared_key,
                most_queued,
                submitted_by=submitted_by,
                resumed_from=resumed_from,
                earlier=earlier,
            )
        return job

    def publish(self, report: Report, submitted_by: str | None = None) -> Job:
        """Store a report that was measured elsewhere. The same report is stored once."""
        key = "report " + hashlib.sha256(report.model_dump_json().encode()).hexdigest()
        devices = report.environment.devices if report.environment else []
        row = _new_row(report.spec, list(map(Need.of, devices)), submitted_by)
        row.idempotency_key, row.started_at = key, row.created_at
        try:
            with self._transaction() as session:
                session.add(row)
                session.flush()
                for number, trial in enumerate(report.trials):
                    record = trial.model_dump(mode="json")
                    # No run made them, and runs count from 1.
                    place = {"run_id": -row.position, "number_in_run": number}
                    session.add(TrialRow(job_id=row.id, number=number, record=record, **place))
                end_job(session, row, report, [report])
                job = _job(row)
        except IntegrityError:
            if found := self.with_key(key, None):
                return found
            raise
        return job

    def with_key(self, idempotency_key: str | None, shared_key: str | None) -> Job | None:
        keys = {"idempotency_key": idempotency_key, "shared_key": shared_key}
        found = (self._one(**{name: key}) for name, key in keys.items() if key)
        return next(filter(None, found), None)

    def get(self, job_id: str) -> Job | None:
        return self._one(id=job_id)

    def list(self, listing: Listing, is_brief: bool, **filters: str | None) -> Page[Job]:
        query = select(JobRow).filter_by(**{name: v for name, v in filters.items() if v})
        query = query if is_brief else query.options(undefer(JobRow.report))
        with self._transaction() as session:
            found = page(session, JobRow, query, listing, lambda row: _job(row, is_brief))
            _add_present_state(session, found.items)
        return found

    def specs(self, job_ids: Iterable[str]) -> dict[str, Spec]:
        query = select(JobRow.id, JobRow.spec).where(JobRow.id.in_(set(job_ids)))
        with self._transaction() as session:
            return {job_id: read(Spec, spec) for job_id, spec in session.execute(query)}

    def progress(self, job_id: str, after: int) -> tuple[str | None, Sequence[Trial], str | None]:
        """Its status, its later trials, and what it is doing. The status is read first, so an
        ended job's trials are all there."""
        doing = select(RunRow.progress).filter_by(job_id=job_id, status="running")
        with self._transaction() as session:
            status = session.scalar(select(JobRow.status).filter_by(id=job_id))
            trials = trials_of(session, job_id, after)
            return status, trials, session.scalar(doing.order_by(RunRow.id.desc()).limit(1))

    def with_secrets(self, spec: Spec, job: Job) -> Spec:
        """`spec` with its masks filled in from `job`, if both run the same script."""
        programs = {(one.root, one.interpreter, one.model.source) for one in (spec, job.spec)}
        if len(programs) > 1:
            return spec
        with self._transaction() as session:
            sealed = session.scalar(select(JobRow.sealed_argv).filter_by(id=job.id))
        return spec._with_secrets(unseal(sealed))

    def log(self, job_id: str) -> str:
        query = select(RunRow.log).filter_by(job_id=job_id).order_by(RunRow.id)
        with self._transaction() as session:
            return "".join(session.scalars(query))

    def delete(self, job_id: str) -> bool:
        """False while the job is open."""
        ended = delete(JobRow).where(JobRow.id == job_id, JobRow.status.not_in(OPEN_STATUSES))
        with self._transaction() as session:
            return session.connection().execute(ended).rowcount > 0

    def count_by_status(self) -> dict[str, int]:
        query = select(JobRow.status, func.count()).group_by(JobRow.status)
        with self._transaction() as session:
            return dict(session.execute(query).all())

    def _one(self, **filters: str) -> Job | None:
        query = select(JobRow).filter_by(**filters).options(undefer(JobRow.report))
        with self._transaction() as session:
            jobs = [_job(row) for row in session.scalars(query)]
            _add_present_state(session, jobs)
        return next(iter(jobs), None)


def trials_of(session: Session, job_id: str, after: int = -1) -> list[Trial]:
    query = select(TrialRow.record).where(TrialRow.job_id == job_id, TrialRow.number > after)
    return [read(Trial, record) for record in session.scalars(query.order_by(TrialRow.number))]


def trial_row(job_id: str, number: int, run_id: int, trial: Trial) -> TrialRow:
    """`number` is its place in the job; the trial's own is its place in the run."""
    record = trial.model_dump(mode="json") | {"number": number}
    return TrialRow(
        job_id=job_id, number=number, run_id=run_id, number_in_run=trial.number, record=record
    )


def end_job(session: Session, row: JobRow, report: Report, parts: Sequence[Report]) -> None:
    """`parts` are the reports that hold its recommendations."""
    best = report.recommendation
    row.status, row.shared_key, row.finished_at = report.status, None, datetime.now(UTC)
    row.report = record = report.model_dump(mode="json")
    row.outcome = {key: record[key] for key in ("recommendation", "error")}
    row.samples_per_second = best._rate if best else 0.0
    for part in parts:
        if part.status == "succeeded":
            session.add_all(recommendation_rows(row.id, part, row.finished_at))


def _new_row(spec: Spec, needs: Sequence[Need], submitted_by: str | None) -> JobRow:
    device = ", ".join(need.label for need in needs)
    return JobRow(
        id=uuid.uuid4().hex,
        status="queued",
        spec=spec._masked().model_dump(mode="json"),
        outcome={},
        name=as_text(spec.name),
        model=spec.model.source,
        mode=spec.mode,
        title_key=sort_key(spec.name or spec.model.source),
        model_sort_key=sort_key(spec.model.source),
        search_key=folded(spec.name, spec.model.source, device, *(need.name for need in needs)),
        device=as_text(device),
        created_at=datetime.now(UTC),
        submitted_by=submitted_by,
    )


def _job(row: JobRow, is_brief: bool = False) -> Job:
    times = {
        name: in_utc(getattr(row, name)) for name in ("created_at", "started_at", "finished_at")
    }
    plain = ("id", "status", "device", "spec", "submitted_by", "resumed_from")
    fields = {name: getattr(row, name) for name in plain}
    return read(Job, fields | times | row.outcome | {"report": None if is_brief else row.report})


def _add_present_state(session: Session, jobs: Sequence[Job]) -> None:
    if not (open_jobs := {job.id: job for job in jobs if job.status in OPEN_STATUSES}):
        return
    stale = RunRow.takeable_at < now(session) - UNTAKEABLE_SECONDS
    query = select(RunRow).where(RunRow.job_id.in_(open_jobs), RunRow.status == "queued", stale)
    for run in session.scalars(query):
        open_jobs[run.job_id].detail = f"waiting: {Need(**run.need).absence}"
    running = select(RunRow).where(RunRow.job_id.in_(open_jobs), RunRow.status == "running")
    for run in session.scalars(running.order_by(RunRow.id)):
        open_jobs[run.job_id].progress = run.progress
