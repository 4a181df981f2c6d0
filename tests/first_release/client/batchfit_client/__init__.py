"""The Python client of a batchfit service. It needs no framework."""

from batchfit_client._client import Client, Job
from batchfit_client._errors import (
    ApiError,
    AuthenticationError,
    InvalidRequestError,
    JobFailedError,
    NotAllowedError,
    NotFoundError,
    QueueFullError,
    ServiceUnavailableError,
    ServiceUnreachableError,
    WaitTimeoutError,
)
from batchfit_client._events import Event

__all__ = [
    "ApiError",
    "AuthenticationError",
    "Client",
    "Event",
    "InvalidRequestError",
    "Job",
    "JobFailedError",
    "NotAllowedError",
    "NotFoundError",
    "QueueFullError",
    "ServiceUnavailableError",
    "ServiceUnreachableError",
    "WaitTimeoutError",
]
