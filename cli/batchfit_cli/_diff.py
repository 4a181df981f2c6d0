"""`check` and `diff`: did a change make a workload slower or larger?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._descriptor_flags import Overrides, with_descriptor_flags
from batchfit_cli._jobs import find_job, is_job_id
from batchfit_cli._options import Format, Json, Output, Server, chosen_format, option, tell

if TYPE_CHECKING:
    from batchfit import Diff, Report

_Source = Annotated[str, typer.Argument(help="A report from `tune --json`, or a job's id.")]
_Slowdown = Annotated[str, option("SHARE", "How far throughput may fall: 10%.")]
_Growth = Annotated[str, option("SHARE", "How far memory may grow: 10%.")]
_EXIT_STATUS = {"passed": 0, "regressed": 1, "undecided": 3}
# These steer a search, and a check has none.
_SEARCH_FLAGS = (
    "options objective learning_rate headroom min_batch_size max_batch_size multiple_of latency_ms "
    "sampler price_per_hour"
)


@with_descriptor_flags(without=_SEARCH_FLAGS.split())
def check(
    *,
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_MODEL", help="A script, a notebook, a descriptor or a model."
        ),
    ],
    against: Annotated[str, option("REF", "The git branch, tag or commit to compare with.")],
    max_slowdown: _Slowdown = "10%",
    max_memory_growth: _Growth = "10%",
    overrides: Overrides,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Measure a git revision and your working tree in alternation.

    \b
      batchfit check --against main train.py -- --data data/

    Each runs at its own settings. Exits with 0 for no regression, 1 for a regression, 2 for bad
    input, and 3 if it could not tell.
    """
    import batchfit

    output = chosen_format(output, as_json)
    limits: Overrides = {"max_slowdown": max_slowdown, "max_memory_growth": max_memory_growth}
    _finish(batchfit.check(source, against=against, progress=True, **(limits | overrides)), output)


def diff(
    before: _Source,
    after: _Source,
    max_slowdown: _Slowdown = "10%",
    max_memory_growth: _Growth = "10%",
    server: Server = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Compare two stored reports. Exits as `check` does."""
    import batchfit

    output = chosen_format(output, as_json)
    found = batchfit.diff(
        report_of(before, server),
        report_of(after, server),
        max_slowdown=max_slowdown,
        max_memory_growth=max_memory_growth,
    )
    _finish(found, output)


def _finish(found: "Diff", output: Format) -> None:
    from batchfit_cli import _display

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
        if not found.passed:
            tell(found.summary)
    else:
        _display.print_plain(found.to_markdown() if output == Format.markdown else f"{found}\n")
    raise typer.Exit(_EXIT_STATUS[found.verdict])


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
