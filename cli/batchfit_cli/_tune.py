"""`tune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from batchfit import BatchfitError
from batchfit_cli._options import (
    Format,
    Framework,
    Html,
    Interpreter,
    Json,
    Output,
    Snippet,
    chosen_format,
    option,
)

if TYPE_CHECKING:
    from batchfit import Report, Spec

BAD_INPUT = 2
# Report errors that the descriptor or the installation is to blame for.
_BAD_INPUT_CODES = (
    "bad_dataset",
    "bad_interpreter",
    "bad_loss",
    "bad_model",
    "bad_optimizer",
    "device_not_found",
    "download_failed",
    "input_unknown",
    "metal_mismatch",
    "missing_extra",
    "missing_target",
    "no_batch_size",
    "no_energy_counter",
    "not_found",
    "unknown_model",
)


def tune(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_MODEL", help="A descriptor file, or a model: torchvision:resnet18."
        ),
    ],
    inputs: Annotated[
        list[str] | None, option("SHAPE", "One sample's shape: 3x64x64. Repeatable.", "--input")
    ] = None,
    classes: Annotated[str | None, option("N", "Classes of the synthetic targets.")] = None,
    dataset: Annotated[str | None, option("SOURCE", "Real data: imagefolder:DIR, ...")] = None,
    mode: Annotated[
        str | None, option("MODE", "train or infer.", "--mode", choices="train infer")
    ] = None,
    device: Annotated[
        str | None,
        option(
            "DEVICE",
            "cpu, cuda:0, mps, a list, all, ...",
            "--device",
            choices="auto all cpu cuda rocm mps metal xpu",
        ),
    ] = None,
    dtypes: Annotated[str | None, option("LIST", "Such as fp32,bf16.")] = None,
    objective: Annotated[
        str | None,
        option("NAME", "throughput, largest or energy.", choices="throughput largest energy"),
    ] = None,
    baseline: Annotated[str | None, option("N", "The batch size that you run today.")] = None,
    memory: Annotated[str | None, option("SIZE", "The memory budget: 8GiB.")] = None,
    headroom: Annotated[str | None, option("SHARE", "Of the budget, left unused: 10%.")] = None,
    time: Annotated[str | None, option("DURATION", "For the whole job: 2m.")] = None,
    min_batch_size: Annotated[str | None, option("N", "The smallest to try.")] = None,
    max_batch_size: Annotated[str | None, option("N", "The largest to try.")] = None,
    multiple_of: Annotated[str | None, option("N", "Try only multiples of this.")] = None,
    effective_batch_size: Annotated[str | None, option("N", "Kept by accumulation.")] = None,
    latency_ms: Annotated[str | None, option("MS", "The limit on a call's p95.")] = None,
    sampler: Annotated[
        str | None,
        option("NAME", "guided, tpe, gp, random or grid.", choices="guided tpe gp random grid"),
    ] = None,
    task: Annotated[str | None, option("NAME", "An hf: model's head.", "--task")] = None,
    sequence_length: Annotated[str | None, option("N", "Tokens in a sample.")] = None,
    use_compiler: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="torch.compile, or XLA.")
    ] = None,
    price_per_hour: Annotated[str | None, option("PRICE", "Of the device, for costs.")] = None,
    runtime: Annotated[str | None, option("NAME", "native or tvm.", choices="native tvm")] = None,
    framework: Framework = None,
    interpreter: Interpreter = None,
    settings: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Any descriptor key: model.args.num_classes=10. Repeatable.", "--set"),
    ] = None,
    server: Annotated[str | None, option("URL", "Run it on this service instead.")] = None,
    publish: Annotated[str | None, option("URL", "Store the result on this service.")] = None,
    snippet: Snippet = None,
    html: Html = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Tune a model. Flags override the descriptor."""
    from batchfit import Spec
    from batchfit_cli import _report

    wishes = _report.OutputOptions(chosen_format(output, as_json), snippet, html)
    if server and publish:
        raise BatchfitError("a job that runs on --server is stored there; leave out --publish")
    flags = {
        "dataset.inputs": [{"shape": shape} for shape in inputs or []],
        "dataset.classes": classes,
        "dataset.source": dataset,
        "mode": mode,
        "device": device,
        "dtypes": dtypes,
        "objective": objective,
        "baseline.batch_size": baseline,
        "limits.memory": memory,
        "limits.headroom": headroom,
        "limits.time": time,
        "limits.min_batch_size": min_batch_size,
        "limits.max_batch_size": max_batch_size,
        "limits.multiple_of": multiple_of,
        "limits.effective_batch_size": effective_batch_size,
        "limits.latency_ms": latency_ms,
        "sampler": sampler,
        "model.task": task,
        "dataset.sequence_length": sequence_length,
        "compile": use_compiler,
        "price_per_hour": price_per_hour,
        "runtime": runtime,
        "framework": framework,
        "interpreter": interpreter and _from_here(interpreter),
    }
    overrides = {key: value for key, value in flags.items() if value not in (None, [])}
    spec = Spec.load(source, overrides | dict(map(_parse_setting, settings or [])))
    if publish:
        _require_service(publish)
    report = _tune_on(server, spec) if server else _tune_here(spec)
    _report.print_report(report, wishes)
    wishes.write_page(report)
    if publish and report.status == "succeeded":
        _publish(publish, report)
    if report.error:
        raise typer.Exit(BAD_INPUT if report.error.code in _BAD_INPUT_CODES else 1)
    if report.status == "cancelled":
        raise typer.Exit(130)


def _from_here(interpreter: str) -> str:
    """A flag's path counts from the working directory, not from the descriptor's `root`."""
    return str(Path(interpreter).absolute()) if Path(interpreter).exists() else interpreter


def _parse_setting(setting: str) -> tuple[str, Any]:
    from batchfit._descriptor.documents import parse_document

    key, equals, value = setting.partition("=")
    if not equals:
        raise BatchfitError(f"--set takes KEY=VALUE, got {setting!r}")
    return key, parse_document(f"value: {value}".encode(), ".yaml", f"--set {key}")["value"]


def _tune_here(spec: "Spec") -> "Report":
    import batchfit
    from batchfit._render.progress import Progress

    with Progress(f"loading {spec.model.source}") as progress:
        return batchfit.tune(spec, on_trial=progress.update)


def _tune_on(server: str, spec: "Spec") -> "Report":
    from batchfit_client import Client, JobFailedError

    with Client(server) as client:
        job = client.submit(spec)
        print(f"job {client.url}/#/jobs/{job.id}", file=sys.stderr)
        try:
            try:
                return job.wait(None, progress=True)
            except KeyboardInterrupt:
                return job.cancel().wait(30)
        except JobFailedError:
            assert job.report is not None
            return job.report


def _require_service(url: str) -> None:
    """A wrong address or token should show before the measuring, not after it."""
    from batchfit_client import Client

    with Client(url, retries=1) as client:
        next(client.recommendations(model="none"), None)


def _publish(url: str, report: "Report") -> None:
    import tempfile

    from batchfit_client import Client

    with Client(url) as client:
        try:
            print(f"published as {client.url}/#/jobs/{client.publish(report).id}", file=sys.stderr)
        except BatchfitError:
            with tempfile.NamedTemporaryFile(
                "w", prefix="batchfit-", suffix=".json", delete=False
            ) as file:
                file.write(report.model_dump_json())
            print(f"not published; the report is kept in {file.name}", file=sys.stderr)
            raise
