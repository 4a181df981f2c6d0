"""The Python client of a batchfit service. It needs no framework."""

from batchfit_client._client import Client, Job
from batchfit_client._errors import (
    ApiError,
    JobFailedError,
    ServiceUnreachableError,
    WaitTimeoutError,
)

__all__ = [
    "ApiError",
    "Client",
    "Job",
    "JobFailedError",
    "ServiceUnreachableError",
    "WaitTimeoutError",
]
