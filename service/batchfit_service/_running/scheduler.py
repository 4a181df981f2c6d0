"""Starts queued runs on free devices, and takes back those whose service or worker was lost."""

from __future__ import annotations

import contextlib
import functools
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil
from sqlalchemy.exc import SQLAlchemyError

from batchfit._errors import JobError
from batchfit._records.base import Message
from batchfit._records.environment import Device
from batchfit._secrets.sealing import unseal
from batchfit_service._metrics import Metrics
from batchfit_service._running.attempt import Attempt
from batchfit_service._running.executor import Executor, lane_of
from batchfit_service._running.placing import held_lanes, places_for
from batchfit_service._settings import Settings
from batchfit_service._storage.jobs import UNTAKEABLE_SECONDS
from batchfit_service._storage.queue import LEASE_SECONDS, MAX_LOG_CHARACTERS, Queue, Run

_log = logging.getLogger("batchfit")
# How soon another service's cancel or submission is noticed.
_WATCH_SECONDS, _DISPATCH_SECONDS = 0.3, 1.0


class Scheduler:
    """This service's two background loops, and the attempts that it holds."""

    def __init__(
        self, queue: Queue, executor: Executor, settings: Settings, metrics: Metrics
    ) -> None:
        self.stopping = threading.Event()
        self._queue = queue
        self._executor = executor
        self._settings = settings
        self._metrics = metrics
        self._owner = _identity(psutil.Process())
        self._woken = threading.Event()
        # Held from a claim until its attempt is listed, and while the two are compared.
        self._lock = threading.Lock()
        self._attempts: dict[threading.Thread, Attempt] = {}
        self._threads: list[threading.Thread] = []
        self._reachable_since = self._renewed_at = time.monotonic()

    def start(self) -> None:
        # Apart, because dispatching may wait for a framework's import, and leases cannot.
        self._threads = [
            threading.Thread(target=self._repeat, args=task, daemon=True)
            for task in (
                (self._dispatch, self._woken, _DISPATCH_SECONDS),
                (self._watch, self.stopping, _WATCH_SECONDS),
            )
        ]
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, job_id: str) -> None:
        self._queue.cancel(job_id)
        with self._lock:
            for attempt in self._attempts.values():
                if attempt.run.job_id == job_id:
                    _cancel(attempt)

    def stop(self) -> None:
        """Running jobs go back to the queue with their trials, for this service or another."""
        self.stopping.set()
        self.wake()
        with self._lock:
            attempts = dict(self._attempts)
        for attempt in attempts.values():
            attempt.child.stop()
        for thread in attempts:
            thread.join()

    def _repeat(self, task: Callable[[], None], event: threading.Event, seconds: float) -> None:
        has_failed = False
        while not self.stopping.is_set():
            try:
                task()
                has_failed = False
            except SQLAlchemyError as error:
                self._reachable_since = time.monotonic()
                if not has_failed:
                    _log.warning("the database cannot be used: %s", getattr(error, "orig", error))
                has_failed = True
            except Exception:
                _log.exception("the scheduler failed, and will try again")
            event.wait(seconds)

    def _dispatch(self) -> None:
        self._woken.clear()
        runs = self._queue.open_runs()
        busy = held_lanes(runs)
        devices_of, takeable = functools.cache(self._devices), []
        for run in (run for run in runs if run.status == "queued"):
            if self._is_for_another_service(run):
                continue
            need = run.need
            suitable = places_for(need, devices_of(need.framework, need.interpreter))
            if not suitable:
                self._give_up_in_time(run)
            elif run.overdue > UNTAKEABLE_SECONDS / 3:
                takeable.append(run.id)
            # One job's runs would disturb each other on one machine.
            taken = {slot.rpartition("/")[0] for slot, job in busy.items() if job == run.job_id}
            free = (p for p in suitable if not busy.keys() & p[1] and p[0].node not in taken)
            if (place := next(free, None)) and self._begin(run, place[0]):
                busy |= dict.fromkeys(place[1], run.job_id)
            elif suitable and need.count > 1:
                # Or younger runs would keep taking its GPUs one by one, as they come free.
                busy = dict.fromkeys(suitable[0][1], run.job_id) | busy
        if takeable:
            self._queue.vouch_for(takeable)

    def _is_for_another_service(self, run: Run) -> bool:
        """Only one that has the key to its secrets can run it. If none has vouched for it for as
        long as a lease lasts, claiming it ends the job with that cause."""
        is_locked = bool(run.sealed_argv) and not unseal(run.sealed_argv)
        return is_locked and min(run.overdue, self._seconds_reachable()) < LEASE_SECONDS

    def _devices(self, framework: str, interpreter: str | None) -> Sequence[Device]:
        with contextlib.suppress(JobError):
            return self._executor.devices(framework, interpreter)
        return []

    def _give_up_in_time(self, run: Run) -> None:
        if min(run.overdue, self._seconds_reachable()) > self._settings.device_wait:
            waited = f"{self._settings.device_wait:g} s"
            message = f"for {waited}, {run.need.absence}; add such a node, or pick another device"
            self._queue.finish(run, Message(code="no_node", message=message))

    def _begin(self, run: Run, device: Device) -> bool:
        with self._lock:
            claim = (
                None
                if self.stopping.is_set()
                else self._queue.claim(run, lane_of(device), self._owner)
            )
            if claim is None:
                return False
            order = {
                "spec": claim.spec.model_dump(mode="json"),
                "seconds": claim.seconds,
                "trials": [trial.model_dump(mode="json") for trial in claim.trials],
                "allowed": list(map(str, self._settings.allowed)),
                "gpus": run.need.count,
                "device_wait": self._settings.device_wait,
                "log": claim.log,
                "log_limit": MAX_LOG_CHARACTERS,
            }
            child = self._executor.start(order, device)
            may_move = claim.spec._follows_program()
            attempt = Attempt(
                self._queue, claim.run, device, child, self.stopping, self._metrics, may_move
            )
            thread = threading.Thread(target=self._follow, args=[attempt])
            self._attempts[thread] = attempt
            thread.start()
        return True

    def _follow(self, attempt: Attempt) -> None:
        try:
            attempt.follow()
        finally:
            with self._lock:
                del self._attempts[threading.current_thread()]
            self.wake()

    def _watch(self) -> None:
        with self._lock:
            running = {
                (r.id, r.attempt): r for r in self._queue.open_runs() if r.status == "running"
            }
            mine = {(a.run.id, a.run.attempt): a for a in self._attempts.values()}
        for key, attempt in mine.items():
            if key not in running:
                attempt.child.stop()
            elif running[key].is_cancelled:
                _cancel(attempt)
        if mine and time.monotonic() - self._renewed_at > LEASE_SECONDS / 5:
            self._queue.renew([run_id for run_id, _ in mine], self._owner)
            self._renewed_at = time.monotonic()
        for key, run in running.items():
            if (
                key not in mine
                and self._is_abandoned(run)
                and self._queue.give_back(run, "its service was lost")
            ):
                self._metrics.lost_attempts.inc()
                _log.warning("attempt %d was abandoned", run.attempt, extra={"job_id": run.job_id})
                self.wake()

    def _is_abandoned(self, run: Run) -> bool:
        if run.owner == self._owner or _has_ended(run.owner or ""):
            return True
        # After an outage, its owner first needs a chance to renew the lease.
        return run.overdue > 0 and self._seconds_reachable() > LEASE_SECONDS / 3

    def _seconds_reachable(self) -> float:
        return time.monotonic() - self._reachable_since


def _cancel(attempt: Attempt) -> None:
    attempt.run = replace(attempt.run, is_cancelled=True)
    attempt.child.stop()


def _machine() -> str:
    """Containers can share a host name without seeing each other's processes."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _identity(process: psutil.Process) -> str:
    return f"{_machine()} {process.pid} {process.create_time():.0f}"


def _has_ended(owner: str) -> bool:
    """A service on this machine is known to be gone before its lease runs out."""
    host, pid, started = owner.rsplit(" ", 2)
    if host != _machine():
        return False
    try:
        process = psutil.Process(int(pid))
        return (
            process.status() == psutil.STATUS_ZOMBIE
            or abs(process.create_time() - float(started)) > 5
        )
    except psutil.NoSuchProcess:
        return True
    except psutil.Error:
        return False
