"""Hands a finished report to each of its outputs, so that one that fails costs nothing else."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable

from batchfit import BatchfitError, Report
from batchfit_cli import _going_on, _report
from batchfit_cli._options import tell


def deliver(
    report: Report,
    options: _report.OutputOptions,
    show: Callable[[], None],
    publish: Callable[[], None] | None = None,
    is_stored: bool = False,
) -> None:
    """What lasts comes before what `show` prints. After any failure, a report that no service
    holds is kept in a file, and the first error is raised."""
    errors: list[Exception] = []
    for output in (lambda: options.write_page(report), publish, lambda: _show(show)):
        try:
            if output:
                output()
        except Exception as error:
            errors.append(error)
    if errors and not is_stored:
        tell(f"The report is kept in {_keep(report)}")
    # A reader such as `head` has all that it wanted.
    if faults := [error for error in errors if not isinstance(error, BrokenPipeError)]:
        raise faults[0]


def _show(show: Callable[[], None]) -> None:
    try:
        show()
        sys.stdout.flush()
    except (OSError, SystemExit) as error:  # rich exits on a closed pipe
        # Or Python would try again, and complain, as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError | SystemExit):
            raise BrokenPipeError from None
        raise BatchfitError(f"the output cannot be written: {error.strerror}") from None


def _keep(report: Report) -> str:
    with contextlib.suppress(OSError):
        return str(_going_on.keep(report))
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile("w", prefix="batchfit-", suffix=".json", delete=False) as file,
    ):
        file.write(report.model_dump_json())
        file.flush()
        return file.name
    return f"no file, since none can be written. Here it is:\n{report.model_dump_json()}"
