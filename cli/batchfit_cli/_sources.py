"""Reads a report that the user has named by its file or by its job's id."""

from pathlib import Path
from typing import TYPE_CHECKING

from batchfit import BatchfitError
from batchfit_cli._jobs import find_job, is_job_id

if TYPE_CHECKING:
    from batchfit import Report


def report_of(source: str, server: str | None) -> "Report":
    from batchfit._reports.files import read_report

    if Path(source).exists() or not is_job_id(source):
        return read_report(source)
    from batchfit_client import Client

    try:
        with Client(server, retries=1) as client:
            job = find_job(client, source)
    except BatchfitError as error:
        # An outage would exit with 1, which for `diff` means a regression.
        raise BatchfitError(str(error)) from None
    if job.report is None:
        raise BatchfitError(f"job {job.id[:8]} is {job.status}; wait until it has ended")
    return job.report
