"""`lookup`: a service's stored answer, or why there is none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit_cli._descriptor_flags import Overrides, with_descriptor_flags
from batchfit_cli._options import Json, Server, apply_call

if TYPE_CHECKING:
    from batchfit import Spec, StoredRecommendation
    from batchfit_client import Client


@with_descriptor_flags()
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
    from batchfit._render.patches import command_lines, patch_lines
    from batchfit._render.summary import as_text
    from batchfit_cli import _display
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        answer, reasons = client._look_up(spec := Spec.load(source, overrides), accept_busy)
        flags = _flags_to_apply(client, spec, answer) if answer and answer.patch else []
    if as_json:
        missed = {"reasons": [reason.model_dump(mode="json") for reason in reasons]}
        _display.print_json(answer.model_dump(mode="json") if answer else missed)
    elif answer:
        when = f"{answer.created_at.astimezone():%Y-%m-%d %H:%M}"
        busy = "" if answer.quiet else ", on a busy device"
        patch = patch_lines(answer, apply_call(answer.job_id, server, *flags))
        change = as_text(filter(None, (patch, command_lines(answer.command))))
        change = change and f"\n{change}\n\n"
        origin = f"From job {answer.job_id[:8]}, {when}{busy}."
        sentences = " ".join(filter(None, (whole_run.lead(answer), answer.reason)))
        _display.print_plain(f"{sentences}\n{change}{origin}\n")
    else:
        _display.print_plain("No stored answer holds.\n" + "".join(f"  {r}\n" for r in reasons))
    raise typer.Exit(0 if answer else 1)


def _flags_to_apply(client: "Client", spec: "Spec", answer: "StoredRecommendation") -> list[str]:
    """Its job may have run in another copy of the project, and have another device as its best."""
    job, root = client.job(answer.job_id), Path(spec.root).resolve()
    flags = [] if Path(job.spec.root) == root else ["--root", str(root)]
    if (best := job.report and job.report.recommendation) and best.patch != answer.patch:
        flags += ["--device", answer.device_name if best.device == answer.device else answer.device]
    return flags
