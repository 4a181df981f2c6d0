"""`diff`: did a change make a workload slower or larger?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._jobs import find_job, is_job_id
from batchfit_cli._options import Format, Json, Output, Server, chosen_format, option

if TYPE_CHECKING:
    from batchfit import Report

_Source = Annotated[str, typer.Argument(help="A report from `tune --json`, or a job's id.")]


def diff(
    before: _Source,
    after: _Source,
    max_slowdown: Annotated[str, option("SHARE", "How far throughput may fall: 10%.")] = "10%",
    max_memory_growth: Annotated[str, option("SHARE", "How far memory may grow: 10%.")] = "10%",
    server: Server = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Compare two reports. Exits with 1 if a threshold is passed beyond the noise."""
    import batchfit
    from batchfit_cli import _display

    output = chosen_format(output, as_json)
    found = batchfit.diff(
        report_of(before, server),
        report_of(after, server),
        max_slowdown=max_slowdown,
        max_memory_growth=max_memory_growth,
    )
    if output == Format.json:
        _display.print_json(found.model_dump(mode="json"))
    elif output == Format.csv:
        rows = [
            (
                c.figure,
                c.device,
                c.before,
                c.after,
                c.change,
                *(c.interval or [None] * 2),
                c.finding,
            )
            for c in found.changes
        ]
        headings = ("figure", "device", "before", "after", "change", "low", "high", "finding")
        _display.print_rows(headings, rows, output)
    else:
        _display.print_plain(found.to_markdown() if output == Format.markdown else f"{found}\n")
    raise typer.Exit(found.regressed)


def report_of(source: str, server: str | None) -> "Report":
    from batchfit._reports.files import read_report

    if Path(source).exists() or not is_job_id(source):
        return read_report(source)
    from batchfit_client import Client

    try:
        with Client(server, retries=1) as client:
            job = find_job(client, source)
    except BatchfitError as error:
        # An outage would exit with 1, which here means a regression.
        raise BatchfitError(str(error)) from None
    if job.report is None:
        raise BatchfitError(f"job {job.id[:8]} is {job.status}; wait until it has ended")
    return job.report
