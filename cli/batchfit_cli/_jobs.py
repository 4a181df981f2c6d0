"""`jobs`: the service from a terminal."""

import itertools
import re
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._options import (
    Format,
    Html,
    Json,
    Output,
    Server,
    Snippet,
    Verbose,
    apply_call,
    chosen_format,
    option,
)
from batchfit_cli._tune import follow

if TYPE_CHECKING:
    from batchfit_client import Client, Job

app = typer.Typer(
    help="List, show, cancel, resume and delete the service's jobs.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_Id = Annotated[
    str, typer.Argument(metavar="ID", help="A job's id, or its first 6 or more digits.")
]


@app.command("list")
def list_jobs(
    status: Annotated[
        str | None,
        option(
            "STATUS",
            "queued, running, ...",
            "--status",
            choices="queued running succeeded failed cancelled",
        ),
    ] = None,
    search: Annotated[str | None, option("WORDS", "In the name, model or device.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    server: Server = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """List jobs, newest first."""
    from batchfit_cli import _display
    from batchfit_client import Client

    output = chosen_format(output, as_json)
    with Client(server, retries=1) as client:
        jobs = [
            job._state for job in itertools.islice(client.jobs(status=status, search=search), limit)
        ]
    _display.print_jobs(jobs, output)


@app.command()
def show(
    job_id: _Id,
    logs: Annotated[
        bool, typer.Option("--logs", help="Print what its model printed instead.")
    ] = False,
    server: Server = None,
    snippet: Snippet = None,
    html: Html = None,
    verbose: Verbose = False,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Show a job's report, or its trials so far."""
    from batchfit_cli import _delivery, _display, _going_on, _report
    from batchfit_client import Client

    options = _report.OutputOptions(chosen_format(output, as_json), snippet, html, verbose)

    def print_it(job: "Job") -> None:
        if logs:
            _display.print_plain(job.logs())
        elif options.output == Format.json:
            _display.print_json(job._state.model_dump(mode="json"))
        elif job.report is None:
            _report.print_open_job(job._state, job.trials(), options.output)
        else:
            _report.print_report(job.report, options, apply_call(job.id, server))
            _going_on.offer_on_service(job.report, job.id, server)

    with Client(server, retries=1) as client:
        job = find_job(client, job_id)
        if job.report:
            _delivery.deliver(job.report, options, partial(print_it, job), is_stored=True)
        else:
            print_it(job)


@app.command()
def delete(job_id: _Id, server: Server = None) -> None:
    """Delete an ended job, with its trials and its stored answer."""
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        (job := find_job(client, job_id)).delete()
    print(f"job {job.id} deleted, with its stored answer")


@app.command()
def cancel(job_id: _Id, server: Server = None) -> None:
    """Stop a job. It keeps its trials."""
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        job = find_job(client, job_id)
        if job.report:
            print(f"job {job.id} had already ended: {job.status}")
            return
        list(job.cancel().events(timeout=30))
        print(f"job {job.id} {job.status}")


@app.command()
def resume(
    job_id: _Id,
    argv: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- ARGS]", help="A script's arguments again, to give it a new token."
        ),
    ] = None,
    time: Annotated[
        str | None, option("DURATION", "For the new job; by default the same again.")
    ] = None,
    server: Server = None,
    snippet: Snippet = None,
    html: Html = None,
    verbose: Verbose = False,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Go on from an ended job's trials as a new job, and wait for it."""
    from batchfit_cli import _report
    from batchfit_client import Client

    options = _report.OutputOptions(chosen_format(output, as_json), snippet, html, verbose)
    with Client(server) as client:
        follow(find_job(client, job_id).resume(time, argv=argv or None), options, server)


def is_job_id(text: str) -> bool:
    """Or the start of one."""
    return bool(re.fullmatch("[0-9a-f]{6,32}", text))


def find_job(client: "Client", text: str) -> "Job":
    if len(text) == 32 or not is_job_id(text):
        return client.job(text)
    found = [job for job in client.jobs(search=text) if job.id.startswith(text)]
    if len(found) != 1:
        raise BatchfitError(
            f"{len(found)} jobs have an id that starts with {text}; see `batchfit jobs list`"
        )
    return found[0]
