"""Keeps each folder's last report, for `batchfit apply`."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from batchfit import _home
from batchfit._errors import BatchfitError
from batchfit._reports.files import read_report
from batchfit._reports.report import Report

_FOLDERS_KEPT = 50


def keep(report: Report) -> Report:
    """For the job's root, and for the folder that it was started from. Returns the report."""
    if report.spec._names_files():
        with contextlib.suppress(OSError, ValueError):
            for file in {_file(Path(report.spec.root)), _file(Path.cwd())}:
                # If the new one cannot be written, an older one must not pass for the last.
                file.unlink(missing_ok=True)
                _home.write_private(file, report.model_dump_json())
                _home.keep_newest(file.parent, _FOLDERS_KEPT)
    return report


def recall() -> Report:
    if not os.path.isfile(file := _file(Path.cwd())):  # noqa: PTH113 - it never raises
        fix = "run `batchfit tune` here first, or name a report's file or a job's id"
        raise BatchfitError(f"no job is kept for {Path.cwd()}; {fix}")
    return read_report(file)


def _file(folder: Path) -> Path:
    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
    return _home.home() / "last-jobs" / f"{name}.json"
