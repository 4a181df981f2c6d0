"""Tells how to go on with a job that ran out of time."""

from __future__ import annotations

import shlex
import sys
import uuid
from pathlib import Path

from batchfit import Report, _home
from batchfit._render.progress import printable
from batchfit._reports.resuming import seconds_to_suggest
from batchfit._units import format_time_limit

_REPORTS_KEPT = 50


def keep(report: Report) -> Path:
    file = _home.home().absolute() / "reports" / f"{uuid.uuid4().hex[:8]}.json"
    _home.write_private(file, report.model_dump_json())
    _home.keep_newest(file.parent, _REPORTS_KEPT)
    return file


def offer_here(report: Report) -> None:
    """The report is kept for it, since the user may not have saved one."""
    if (seconds := seconds_to_suggest(report)) is None:
        return
    try:
        file = keep(report)
    except OSError as error:
        cause = f"{_home.home() / 'reports'} cannot be written ({error.strerror})"
        print(f"\nThe report is not kept for --resume: {cause}.", file=sys.stderr)
        return
    _offer(["tune", "--resume", str(file)], seconds)


def offer_on_service(report: Report, job_id: str, server: str | None) -> None:
    if (seconds := seconds_to_suggest(report)) is not None:
        _offer(["jobs", "resume", job_id, *(["--server", server] if server else [])], seconds)


def _offer(words: list[str], seconds: int) -> None:
    time = format_time_limit(seconds)
    command = printable(shlex.join(["batchfit", *words, "--time", time]))
    sys.stdout.flush()
    print(f"\nTo go on from these trials:\n  {command}", file=sys.stderr)
