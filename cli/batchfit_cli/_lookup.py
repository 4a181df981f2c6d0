"""`lookup`: a service's stored answer, or why there is none."""

from typing import Annotated

import typer

from batchfit_cli._descriptor_flags import Overrides, with_descriptor_flags
from batchfit_cli._options import Json, Server


@with_descriptor_flags
def lookup(
    source: Annotated[
        str,
        typer.Argument(metavar="FILE_OR_MODEL", help="A script, a descriptor file, or a model."),
    ],
    overrides: Overrides,
    accept_busy: Annotated[
        bool, typer.Option("--accept-busy", help="Take an answer measured on a busy device.")
    ] = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Show the service's stored answer, or why there is none."""
    from batchfit import Spec
    from batchfit._render import whole_run
    from batchfit_cli import _display
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        answer, reasons = client._look_up(Spec.load(source, overrides), accept_busy)
    if as_json:
        missed = {"reasons": [reason.model_dump(mode="json") for reason in reasons]}
        _display.print_json(answer.model_dump(mode="json") if answer else missed)
    elif answer:
        when = f"{answer.created_at.astimezone():%Y-%m-%d %H:%M}"
        busy = "" if answer.quiet else ", on a busy device"
        command = f"\n    {answer.command}\n\n" if answer.command else ""
        origin = f"From job {answer.job_id[:8]}, {when}{busy}."
        sentences = " ".join(filter(None, (whole_run.lead(answer), answer.reason)))
        _display.print_plain(f"{sentences}\n{command}{origin}\n")
    else:
        _display.print_plain("No stored answer holds.\n" + "".join(f"  {r}\n" for r in reasons))
    raise typer.Exit(0 if answer else 1)
