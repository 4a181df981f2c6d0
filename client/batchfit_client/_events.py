"""A job's server-sent events, followed across lost connections."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import httpx2

from batchfit import Trial
from batchfit._reports import resources as _resources
from batchfit._reports.lenient import read
from batchfit_client._protocol import PASSING_ERRORS, JobState, pause

# The service sends something at least every 15 s.
_SILENCE_SECONDS = 45.0
_OUTAGE_SECONDS = 300.0
_KINDS = (b"status", b"trial", b"progress", b"end")
_ENDED_STATUSES = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True)
class Event:
    """`status` changed, a `trial` ended, or the job came to its `end`."""

    kind: Literal["status", "trial", "end"]
    status: str
    trial: Trial | None = None


class Following:
    """Updates the job as its events arrive."""

    def __init__(self, job: JobState, timeout: float | None) -> None:
        self.has_ended = False
        self._job = job
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._heard_at = time.monotonic()
        self._failures = 0
        self._last_trial = -1
        self._read_seconds = 0.0
        self._pending = b""

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def request(self) -> dict[str, Any]:
        self._pending = b""
        self._read_seconds = max(0.01, min(_SILENCE_SECONDS, self.seconds_left))
        return {
            "method": "GET",
            "url": f"{self._job._path}/events",
            "headers": {"Last-Event-ID": str(self._last_trial)},
            "timeout": self._read_seconds,
        }

    def read(self, chunk: bytes) -> Iterator[Event]:
        self._heard_at, self._failures = time.monotonic(), 0
        *blocks, self._pending = (self._pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            # A later service may send other kinds, with any data.
            is_known = (kind := fields.get(b"event")) in _KINDS
            if is_known and (event := self._apply(kind, json.loads(fields[b"data"]))):
                yield event

    @property
    def is_over(self) -> bool:
        """Whether to leave this connection: also when one more read could outlast the deadline."""
        return self.has_ended or self.seconds_left < self._read_seconds - 1

    def pause(self, error: Exception | None, response: httpx2.Response | None) -> float:
        """The seconds until the next connection. Raises if there is no point in one."""
        is_gone = time.monotonic() - self._heard_at > _OUTAGE_SECONDS
        if error and (is_gone or not isinstance(error, PASSING_ERRORS)):
            raise error
        self._failures += 1
        return max(0.0, min(pause(self._failures - 2, response), self.seconds_left))

    def _apply(self, kind: bytes | None, data: Any) -> Event | None:
        job = self._job
        if kind == b"trial":
            trial = read(Trial, data)
            self._last_trial = int(trial.number)
            return Event("trial", job.status, trial)
        if kind == b"progress":
            job._state = job._state.model_copy(update={"progress": data["progress"]})
            if job._on_progress:
                job._on_progress(data["progress"])
            return None
        if kind == b"end":
            job._state, self.has_ended = read(_resources.Job, data), True
            return Event("end", job.status)
        # The last status comes with the report.
        if data["status"] not in (*_ENDED_STATUSES, job.status):
            job._state = job._state.model_copy(update={"status": data["status"]})
            return Event("status", job.status)
        return None
