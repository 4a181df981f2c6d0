from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from batchfit import BatchfitError

if TYPE_CHECKING:
    from batchfit_client._async_client import AsyncJob
    from batchfit_client._client import Job


class ServiceUnreachableError(BatchfitError, ConnectionError):
    """No answer came from the service."""


class ApiError(BatchfitError):
    """The service refused a request. `status` is the HTTP status and `code` the problem's;
    `problems` has each descriptor key that is at fault, with the reason."""

    def __init__(
        self, status: int, code: str, detail: str, problems: Iterable[tuple[str, str]] = ()
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.problems = list(problems)


class AuthenticationError(ApiError):
    """401: the token is missing or wrong."""


class NotAllowedError(ApiError):
    """403: the token may only read, or the job names files that the service may not use."""


class NotFoundError(ApiError):
    """404."""


class InvalidRequestError(ApiError):
    """413 or 422."""


class QueueFullError(ApiError):
    """429."""


class ServiceUnavailableError(ApiError):
    """502 to 504: the service, its database or its cluster is down for now."""


class JobFailedError(BatchfitError):
    """The job failed or was cancelled. `job.report` has what it measured."""

    def __init__(self, job: Job | AsyncJob) -> None:
        error = job.report.error if job.report else None
        super().__init__(error.message if error else f"job {job.id} was {job.status}")
        self.job = job


class WaitTimeoutError(BatchfitError, TimeoutError):
    """The wait ended before the job did. The job goes on."""

    def __init__(self, job: Job | AsyncJob) -> None:
        super().__init__(f"job {job.id} is still {job.status}; wait again, or cancel it")
        self.job = job
