"""`tune`: one job, here or on a service."""

import contextlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._descriptor_flags import Overrides, with_descriptor_flags
from batchfit_cli._options import (
    Format,
    Html,
    Json,
    Output,
    Snippet,
    Verbose,
    apply_call,
    chosen_format,
    option,
    tell,
)

if TYPE_CHECKING:
    from batchfit import Report, Spec
    from batchfit_cli._report import OutputOptions
    from batchfit_client import Job

BAD_INPUT = 2
# Report errors that the descriptor or the installation is to blame for.
_BAD_INPUT_CODES = (
    "ambiguous_flag",
    "bad_dataset",
    "bad_interpreter",
    "bad_loss",
    "bad_model",
    "bad_optimizer",
    "device_not_found",
    "download_failed",
    "files_unprotected",
    "flag_ignored",
    "input_unknown",
    "launcher",
    "metal_mismatch",
    "missing_extra",
    "missing_target",
    "no_batch_size",
    "no_energy_counter",
    "no_flag",
    "no_steps",
    "not_found",
    "unknown_model",
    "wrong_device",
)


@with_descriptor_flags()
def tune(
    *,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE_OR_MODEL",
            help="A script, a notebook, a descriptor file, or a model: torchvision:NAME, "
            "timm:NAME, hf:NAME or python:FILE:NAME.",
        ),
    ] = None,
    overrides: Overrides,
    resume: Annotated[
        str | None, option("REPORT.json", "Go on from this report's trials, and keep them.")
    ] = None,
    server: Annotated[str | None, option("URL", "Run it on this service instead.")] = None,
    publish: Annotated[str | None, option("URL", "Store the result on this service.")] = None,
    snippet: Snippet = None,
    html: Html = None,
    verbose: Verbose = False,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Tune a script, a notebook or a model.

    \b
      batchfit tune train.py -- --data data/ --epochs 90
      batchfit tune -- torchrun --nproc-per-node 4 train.py --data data/
      batchfit tune torchvision:resnet18 --input 3x64x64 --memory 4GiB

    Flags override the descriptor; a script's own go after --. If its batch size is not found, mark
    the place there, as in 'data.batch={batch_size}'. No file is edited: `batchfit apply` does that.
    """
    from batchfit import Spec
    from batchfit_cli import _delivery, _going_on, _report

    options = _report.OutputOptions(chosen_format(output, as_json), snippet, html, verbose, source)
    if server and publish:
        raise BatchfitError("a job that runs on --server is stored there; leave out --publish")
    if (source is None) == (resume is None):
        raise BatchfitError("give a script, a descriptor or a model, or else --resume REPORT.json")
    if server and resume:
        raise BatchfitError("--resume goes on here; on a service, use `batchfit jobs resume ID`")
    spec = None if source is None else Spec.load(source, overrides)
    if publish:
        _require_service(publish)
    if server and spec:
        from batchfit_client import Client

        with Client(server) as client:
            job = client.submit(spec)
            if spec._names_files() and Path(job.spec.root) != Path(spec.root).resolve():
                tell(f"the service runs its own files, in {job.spec.root}")
            return follow(job, options, server)
    report = _tune_here(spec, resume, overrides)

    def show() -> None:
        _report.print_report(report, options)
        _going_on.offer_here(report)

    is_published = publish and report.status == "succeeded"
    _delivery.deliver(
        report, options, show, partial(_publish, str(publish), report) if is_published else None
    )
    raise typer.Exit(_exit_status(report))


def follow(job: "Job", options: "OutputOptions", server: str | None) -> None:
    """Waits for a service's job, and prints and exits as for one that ran here."""
    from batchfit._reports import last_jobs
    from batchfit_cli import _delivery, _going_on, _report
    from batchfit_client import JobFailedError

    tell(f"job {job._client.url}/#/jobs/{job.id}")
    with contextlib.suppress(JobFailedError):
        try:
            job.wait(None, progress=True)
        except KeyboardInterrupt:
            job.cancel().wait(30)
    report = job.report
    assert report is not None
    last_jobs.keep(report)

    def show() -> None:
        _report.print_report(report, options, apply_call(job.id, server))
        _going_on.offer_on_service(report, job.id, server)

    _delivery.deliver(report, options, show, is_stored=True)
    raise typer.Exit(_exit_status(report))


def _exit_status(report: "Report") -> int:
    if report.error:
        return BAD_INPUT if report.error.code in _BAD_INPUT_CODES else 1
    return 130 if report.status == "cancelled" else 0


def _tune_here(spec: "Spec | None", resume: str | None, overrides: Overrides) -> "Report":
    import batchfit

    return batchfit.tune(spec, resume=resume, progress=True, **(overrides if resume else {}))


def _require_service(url: str) -> None:
    """A wrong address or token should show before the measuring, not after it."""
    from batchfit_client import Client

    with Client(url, retries=1) as client:
        next(client.recommendations(model="none"), None)


def _publish(url: str, report: "Report") -> None:
    from batchfit_client import Client

    with Client(url) as client:
        tell(f"published as {client.url}/#/jobs/{client.publish(report).id}")
