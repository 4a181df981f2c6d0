"""The queue of runs. Several services may share it: each change is made under its job's lock,
and only if the run is still in the state that the caller saw."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import Engine, Update, func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, sessionmaker

from batchfit import Report, Spec, SpecError, Trial
from batchfit._records.base import Message
from batchfit._records.fingerprint import fingerprint, question_key
from batchfit._reports.lenient import read
from batchfit._reports.resources import OPEN_STATUSES
from batchfit._secrets.arguments import has_masks
from batchfit._secrets.sealing import KEY_FILE, unseal
from batchfit._tuning.combining import combine
from batchfit_service._storage.database import now
from batchfit_service._storage.jobs import end_job, trial_row, trials_of
from batchfit_service._storage.needs import Need
from batchfit_service._storage.tables import JobRow, RunRow, TrialRow, as_text

LEASE_SECONDS = 15
MAX_ATTEMPTS = 4
MAX_LOG_CHARACTERS = 256 * 1024
_NO_KEY = Message(
    code="secret_unavailable",
    message="no running service has the key that the script's secrets were encrypted with; give "
    f"every service of this database the same file {KEY_FILE} in its BATCHFIT_HOME, and submit "
    "the job again",
)


@dataclass(frozen=True)
class Run:
    """A job's work on one device, as it was when last read."""

    id: int
    job_id: str
    attempt: int
    status: str
    need: Need
    slot: str | None = None
    owner: str | None = None
    is_cancelled: bool = False
    # Seconds since its lease ended, or since any service had a device for it.
    overdue: float = 0.0
    sealed_argv: str | None = None
    progress: str | None = None


@dataclass(frozen=True)
class Claim:
    """A run that this service now holds, with what its worker needs."""

    run: Run
    spec: Spec
    # Its share of `limits.time`.
    seconds: float
    trials: list[Trial]
    log: str


class Queue:
    """Hands out runs, and takes in what their workers report."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin

    def open_runs(self) -> list[Run]:
        """Oldest first."""
        query = (
            select(RunRow, JobRow.is_cancelled, JobRow.sealed_argv)
            .join(JobRow)
            .where(RunRow.status.in_(OPEN_STATUSES))
        )
        with self._transaction() as session:
            moment = now(session)
            return [
                replace(
                    _run(row),
                    is_cancelled=is_cancelled,
                    overdue=moment - (row.lease_until if row.slot else row.takeable_at),
                    sealed_argv=sealed_argv,
                    progress=row.progress,
                )
                for row, is_cancelled, sealed_argv in session.execute(query.order_by(RunRow.id))
            ]

    def renew(self, run_ids: Collection[int], owner: str) -> None:
        with self._transaction() as session:
            mine = update(RunRow).where(RunRow.id.in_(run_ids), RunRow.owner == owner)
            session.execute(mine.values(lease_until=now(session) + LEASE_SECONDS))

    def vouch_for(self, run_ids: Collection[int]) -> None:
        with self._transaction() as session:
            waiting = (
                select(RunRow.id).where(RunRow.id.in_(run_ids)).with_for_update(skip_locked=True)
            )
            session.execute(
                update(RunRow).where(RunRow.id.in_(waiting)).values(takeable_at=now(session))
            )

    def claim(self, run: Run, slot: str, owner: str) -> Claim | None:
        """None if another service was quicker, to the run or to the slot."""
        try:
            with self._transaction() as session:
                if (locked := _lock(session, run)) is None or locked[0].is_cancelled:
                    return None
                job, row = locked
                try:
                    spec = Spec.load(job.spec)._with_secrets(unseal(job.sealed_argv))
                except SpecError as error:
                    # From a later version, or for a plugin that is gone.
                    message = f"this service cannot run the job ({error}); upgrade it, and resubmit"
                    _end_run(session, job, row, Message(code="invalid_descriptor", message=message))
                    return None
                if has_masks(spec.model.argv):
                    _end_run(session, job, row, _NO_KEY)
                    return None
                row.status, row.slot, row.owner, row.attempt = (
                    "running",
                    slot,
                    owner,
                    row.attempt + 1,
                )
                row.lease_until, row.progress = now(session) + LEASE_SECONDS, None
                job.status, job.started_at = "running", job.started_at or datetime.now(UTC)
                seconds = spec.limits.time / len(_runs_of(session, job))
                return Claim(_run(row), spec, seconds, _own_trials(session, row), row.log)
        except IntegrityError:
            return None

    def add_trial(self, run: Run, trial: Trial, need: Need) -> bool:
        """False if the attempt is over. Storing a trial a second time changes nothing."""
        with self._transaction() as session:
            if (locked := _lock(session, run)) is None:
                return False
            locked[1].need = vars(need)
            if locked[0].spec.get("device") == "auto" and trial.device == "cpu":
                locked[0].device = "cpu"
            place = {"run_id": run.id, "number_in_run": trial.number}
            if session.scalar(select(TrialRow.number).filter_by(**place)) is None:
                count = select(func.count()).select_from(TrialRow).filter_by(job_id=run.job_id)
                session.add(trial_row(run.job_id, session.scalars(count).one(), run.id, trial))
        return True

    def set_log(self, run: Run, text: str) -> bool:
        with self._transaction() as session:
            if locked := _lock(session, run):
                locked[1].log = as_text(text)[-MAX_LOG_CHARACTERS:]
        return locked is not None

    def set_progress(self, run: Run, text: str) -> bool:
        with self._transaction() as session:
            if locked := _lock(session, run):
                locked[1].progress = as_text(text)
        return locked is not None

    def finish(self, run: Run, result: Report | Message | None) -> bool:
        """End a run with its report, with an error, or as cancelled."""
        with self._transaction() as session:
            if locked := _lock(session, run):
                _end_run(session, *locked, result)
        return locked is not None

    def give_back(self, run: Run, cause: str | None) -> bool:
        """Queue a run again. With a `cause` it was lost, which may happen only so often."""
        with self._transaction() as session:
            if (locked := _lock(session, run)) is None:
                return False
            job, row = locked
            row.losses += cause is not None
            if job.is_cancelled:
                _end_run(session, job, row, None)
            elif row.losses >= MAX_ATTEMPTS:
                message = f"{cause}, in the last of {MAX_ATTEMPTS} attempts; see the service's log"
                _end_run(session, job, row, Message(code="interrupted", message=message))
            else:
                row.status, row.slot, row.owner, row.takeable_at = (
                    "queued",
                    None,
                    None,
                    now(session),
                )
                _settle(session, job)
        return True

    def cancel(self, job_id: str) -> None:
        """Its queued runs end now. Whoever holds a running one will see the mark."""
        with self._transaction() as session:
            mark = update(JobRow).where(JobRow.id == job_id, JobRow.status.in_(OPEN_STATUSES))
            if job := _updated(session, mark.values(is_cancelled=True, shared_key=None), job_id):
                for row in _runs_of(session, job):
                    if row.status == "queued":
                        _end_run(session, job, row, None)


def _updated(session: Session, change: Update, job_id: str) -> JobRow | None:
    """In two statements, since SQLite has RETURNING only from 3.35."""
    if session.connection().execute(change).rowcount:
        return session.scalar(select(JobRow).filter_by(id=job_id))
    return None


def _lock(session: Session, run: Run) -> tuple[JobRow, RunRow] | None:
    # A write that changes nothing locks the row in PostgreSQL, and the database in SQLite.
    touch = update(JobRow).filter_by(id=run.job_id).values(status=JobRow.status)
    job = _updated(session, touch, run.job_id)
    row = session.scalar(
        select(RunRow).filter_by(
            id=run.id, job_id=run.job_id, attempt=run.attempt, status=run.status
        )
    )
    return (job, row) if job and row else None


def _run(row: RunRow) -> Run:
    return Run(row.id, row.job_id, row.attempt, row.status, Need(**row.need), row.slot, row.owner)


def _runs_of(session: Session, job: JobRow) -> Sequence[RunRow]:
    return session.scalars(select(RunRow).filter_by(job_id=job.id).order_by(RunRow.id)).all()


def _own_trials(session: Session, row: RunRow) -> list[Trial]:
    query = select(TrialRow).filter_by(run_id=row.id).order_by(TrialRow.number_in_run)
    return [read(Trial, t.record | {"number": t.number_in_run}) for t in session.scalars(query)]


def _end_run(session: Session, job: JobRow, row: RunRow, result: Report | Message | None) -> None:
    if not isinstance(result, Report):
        trials = _own_trials(session, row)
        result = Report.model_construct(
            spec=read(Spec, job.spec),
            status="failed" if result else "cancelled",
            stop_reason="failed" if result else "cancelled",
            error=result,
            elapsed_seconds=sum(trial.elapsed_seconds for trial in trials if not trial.resumed),
            trials=trials,
        )
    row.status, row.slot, row.owner, row.report = (
        "ended",
        None,
        None,
        result.model_dump(mode="json"),
    )
    _settle(session, job)


def _settle(session: Session, job: JobRow) -> None:
    """Brings the job in line with its runs."""
    runs = _runs_of(session, job)
    if statuses := {run.status for run in runs} - {"ended"}:
        job.status = "running" if "running" in statuses else "queued"
        return
    spec = read(Spec, job.spec)
    parts = [_as_ours(read(Report, run.report or {}), spec) for run in runs]
    report = combine(
        spec, [(Need(**run.need).label, p) for run, p in zip(runs, parts, strict=True)]
    )
    end_job(session, job, report.model_copy(update={"trials": trials_of(session, job.id)}), parts)
    for run in runs:
        run.report = None


def _as_ours(report: Report, spec: Spec) -> Report:
    """On a cluster the worker had a copy of the root."""
    changes: dict[str, object] = {"spec": spec, "origin": "service"}
    if report.environment and report.fingerprint:
        asked = spec._with_objective(report._question().objective)
        key = question_key(asked, report.environment.devices[0])
        changes["fingerprint"] = fingerprint(key, report.workload)
    return report.model_copy(update=changes)
