"""Follows one worker, and stores what it reports."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from batchfit import Report, Trial
from batchfit._records.base import Message
from batchfit._records.environment import Device
from batchfit_service._metrics import Metrics
from batchfit_service._running.child import Child
from batchfit_service._storage.queue import Queue, Run

_RETRY_SECONDS = 0.5


class Attempt:
    """One try at a run, from the start of its worker to its end."""

    def __init__(
        self,
        queue: Queue,
        run: Run,
        device: Device,
        child: Child,
        stopping: threading.Event,
        metrics: Metrics,
        may_move: bool = False,
    ) -> None:
        """`may_move` says whether the run follows its script to another device."""
        self._may_move = may_move
        self.run = run
        self.child = child
        self._queue = queue
        self._device = device
        self._stopping = stopping
        self._metrics = metrics
        self._log = logging.LoggerAdapter(logging.getLogger("batchfit"), {"job_id": run.job_id})
        self._cause = "its worker ended without a report"

    def follow(self) -> None:
        run, queue, device = self.run, self._queue, self._device
        self._log.info("attempt %d started on %s of %s", run.attempt, device.id, device.node)
        try:
            report = self._read()
        except Exception:
            self._log.exception("its worker's events cannot be read")
            report = None
        finally:
            self.child.stop()
        # A worker that we stopped for our own reasons says "cancelled" too.
        if report and (report.status != "cancelled" or self.run.is_cancelled):
            if self._store(partial(queue.finish, run, report)):
                self._log.info(report.status)
        elif self._stopping.is_set() or self.run.is_cancelled:
            self._store(partial(queue.give_back, run, None))
        elif self._store(partial(queue.give_back, run, self._cause)):
            self._metrics.lost_attempts.inc()
            self._log.warning("attempt %d was lost: %s", run.attempt, self._cause)

    def _read(self) -> Report | None:
        report, is_current = None, True
        with contextlib.closing(self.child.events()) as events:
            for event in events:
                if is_current and not (is_current := self._handle(event)):
                    self.child.stop()
                if is_current and "report" in event:
                    report = Report.model_validate(event["report"])
        return report

    def _handle(self, event: dict[str, object]) -> bool:
        """False once nothing more of this attempt may be stored."""
        self._cause = str(event.get("lost", self._cause))
        if "error" in event:
            self._store(
                partial(self._queue.finish, self.run, Message.model_validate(event["error"]))
            )
            return False
        if "log" in event:
            return self._store(partial(self._queue.set_log, self.run, str(event["log"])))
        if "progress" in event:
            return self._store(partial(self._queue.set_progress, self.run, str(event["progress"])))
        if "trial" not in event:
            return True
        trial = Trial.model_validate(event["trial"])
        has_moved = self._may_move and trial.device != self._device.id
        if trial.device_name != self._device.name and not has_moved:
            self._cause = f"it was given {trial.device_name}, not {self._device.name}"
            return False
        self._metrics.trials.labels(trial.status).inc()
        need = self.run.need.tied_to(self._device)
        return self._store(partial(self._queue.add_trial, self.run, trial, need))

    def _store(self, write: Callable[[], bool]) -> bool:
        """Waits out a database that is down or full, so that no result is lost."""
        has_failed = False
        while True:
            try:
                return write()
            except SQLAlchemyError as error:
                if not has_failed:
                    self._log.warning("waiting for the database: %s", getattr(error, "orig", error))
                has_failed = True
            if self._stopping.wait(_RETRY_SECONDS):
                return False
