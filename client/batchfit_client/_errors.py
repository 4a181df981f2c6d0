from __future__ import annotations

from typing import TYPE_CHECKING

from batchfit import BatchfitError

if TYPE_CHECKING:
    from batchfit_client._client import Job


class ServiceUnreachableError(BatchfitError, ConnectionError):
    """No answer came from the service."""


class ApiError(BatchfitError):
    """The service refused a request. `status` is the HTTP status and `code` the problem's."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code


class JobFailedError(BatchfitError):
    """The job failed or was cancelled. `job.report` has what it measured."""

    def __init__(self, job: Job) -> None:
        error = job.report.error if job.report else None
        super().__init__(error.message if error else f"job {job.id} was {job.status}")
        self.job = job


class WaitTimeoutError(BatchfitError, TimeoutError):
    """The wait ended before the job did. The job goes on."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"job {job.id} is still {job.status}; wait again, or cancel it")
        self.job = job
