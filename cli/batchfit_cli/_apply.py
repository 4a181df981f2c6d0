"""`apply`: makes an answer's changes to the user's files."""

from typing import Annotated

import typer

from batchfit_cli._options import Server, option
from batchfit_cli._sources import report_of


def apply(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[REPORT.json | JOB]",
            help="A report from `tune --json`, or a job's id. By default this folder's last job.",
        ),
    ] = None,
    root: Annotated[
        str | None, option("FOLDER", "The project, if it is not where the job ran.", "--root")
    ] = None,
    device: Annotated[
        str | None, option("DEVICE", "Whose answer, if not the best device's.", "--device")
    ] = None,
    server: Server = None,
) -> None:
    """Apply an answer's patch, unless the files have changed."""
    from batchfit._reports import last_jobs
    from batchfit_cli import _display

    report = last_jobs.recall() if source is None else report_of(source, server)
    _display.print_plain(f"{report.apply(root, device=device)}\n")
