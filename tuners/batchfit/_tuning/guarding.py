"""Runs a whole job under one guard, and adds to its report what the guard saw."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process.protection.protection import Protection, protecting
from batchfit._records.base import Message
from batchfit._reports.report import Report
from batchfit._secrets.output import Redactor
from batchfit._tuning.opening import job_of


def run_guarded(
    spec: Spec, live: dict[str, Any] | None, run: Callable[[Protection | None], Report]
) -> Report:
    """One guard serves all of a job's devices, so that each download happens once."""
    started = time.monotonic()
    try:
        with protecting(job_of(spec, live)) as protection:
            report = run(protection)
    except JobError as error:
        return Report._of_failure(spec, error.code, error.message, time.monotonic() - started)
    if protection is None:
        return report
    notes = [Message(**vars(note)) for note in protection.observations.notes()]
    return report._replace(
        warnings=[*report.warnings, *Redactor(spec.model.argv).record(notes)],
        workload=report.workload and report.workload._replace(file_guard=protection.name),
    )
