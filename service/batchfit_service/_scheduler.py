"""Takes jobs from the database's queue, one per device at a time, and stores what they report."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from batchfit import Report, Trial
from batchfit._report import Message
from batchfit._resources import Job
from batchfit_service._executor import LocalRun
from batchfit_service._store import Store

_log = logging.getLogger("batchfit")
# Each would take the same free memory for its budget, so they take turns.
_SHARING_MEMORY = ("cpu", "mps", "metal")
_INTERRUPTED = Message(
    code="interrupted", message="the service stopped while the job ran; submit it again"
)
_WORKER_DIED = Message(
    code="worker_died", message="the job's worker ended without a report; see the service's log"
)


class Scheduler:
    def __init__(self, store: Store, allowed: Sequence[Path]) -> None:
        self._store = store
        self._allowed = allowed
        self._lock = threading.Lock()
        self._threads: dict[tuple[str, ...], threading.Thread] = {}
        self._runs: dict[str, LocalRun] = {}
        self._is_stopping = False

    def end_interrupted_jobs(self) -> None:
        while left_running := self._store.jobs("running", None, 100).items:
            for job in left_running:
                self._store.finish(job.id, self._bare_report(job, _INTERRUPTED))

    def wake_all(self) -> None:
        for device in self._store.open_jobs_by_device():
            self.wake(device)

    def wake(self, device: str) -> None:
        lane = _SHARING_MEMORY if device in _SHARING_MEMORY else (device,)
        with self._lock:
            if lane not in self._threads:
                self._threads[lane] = threading.Thread(target=self._drain, args=[lane])
                self._threads[lane].start()

    def cancel(self, job: Job) -> None:
        with self._lock:
            if job.id in self._runs:
                self._runs[job.id].cancel()
            else:
                self._store.finish(job.id, self._bare_report(job, None), was="queued")

    def stop(self) -> None:
        """Interrupt the running jobs; queued ones wait for the next start."""
        with self._lock:
            self._is_stopping = True
            threads = list(self._threads.values())
            for run in self._runs.values():
                run.cancel()
        for thread in threads:
            thread.join()

    def _drain(self, lane: tuple[str, ...]) -> None:
        while True:
            with self._lock:
                try:
                    job = None if self._is_stopping else self._store.claim(lane)
                except Exception:
                    _log.exception("the queue of %s cannot be read", lane)
                    job = None
                if job is None:
                    del self._threads[lane]
                    return
                try:
                    run = self._runs[job.id] = LocalRun(job, self._allowed)
                except OSError:
                    _log.exception("job %s: no worker could be started", job.id)
                    self._store.finish(job.id, self._bare_report(job, _WORKER_DIED))
                    continue
            try:
                self._follow(job, run)
            except Exception:
                _log.exception("job %s: its results cannot be stored", job.id)
            finally:
                with self._lock:
                    del self._runs[job.id]

    def _follow(self, job: Job, run: LocalRun) -> None:
        _log.info("job %s started on %s", job.id, job.device)
        report = None
        try:
            for event in run.events():
                if "log" in event:
                    self._store.set_log(job.id, event["log"])
                if "trial" in event:
                    self._store.add_trial(job.id, Trial.model_validate(event["trial"]))
                if "report" in event:
                    report = Report.model_validate(event["report"])
        finally:
            report = report or self._bare_report(job, None if run.is_cancelled else _WORKER_DIED)
            if self._is_stopping and report.status == "cancelled":
                report = self._bare_report(job, _INTERRUPTED)
            self._store.finish(job.id, report)
        _log.info("job %s %s", job.id, report.status)

    def _bare_report(self, job: Job, error: Message | None) -> Report:
        """For a job that made no report of its own; without an error it was cancelled."""
        now = datetime.now(UTC)
        return Report(
            spec=job.spec,
            status="failed" if error else "cancelled",
            stop_reason="failed" if error else "cancelled",
            error=error,
            origin="service",
            elapsed_seconds=(now - (job.started_at or now)).total_seconds(),
            trials=self._store.trials(job.id),
        )
