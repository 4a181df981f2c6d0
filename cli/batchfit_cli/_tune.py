"""The commands and their flags. Each imports what it needs when it runs, so --help stays quick."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from batchfit import BatchfitError, __version__

app = typer.Typer(
    help="Find the batch size and dtype a model should use on this machine, by measuring.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
_BAD_INPUT = 2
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
    "no_batch_size",
    "not_found",
    "unknown_model",
)


def _option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)  # type: ignore[no-any-return]


_Framework = Annotated[str | None, _option("NAME", "torch, tensorflow, ...")]
_Interpreter = Annotated[str | None, _option("PYTHON", "The Python that has the framework.")]


def _from_here(interpreter: str) -> str:
    """A flag's path counts from the working directory, not from the descriptor's `root`."""
    return str(Path(interpreter).absolute()) if Path(interpreter).exists() else interpreter


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"batchfit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Only holds the options that come before a command."""


@app.command()
def tune(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_MODEL", help="A descriptor file, or a model: torchvision:resnet18."
        ),
    ],
    inputs: Annotated[
        list[str] | None, _option("SHAPE", "One sample's shape: 3x64x64. Repeatable.", "--input")
    ] = None,
    classes: Annotated[str | None, _option("N", "Classes of the synthetic targets.")] = None,
    dataset: Annotated[str | None, _option("SOURCE", "Real data: imagefolder:DIR, ...")] = None,
    mode: Annotated[str | None, _option("MODE", "train or infer.", "--mode")] = None,
    device: Annotated[str | None, _option("DEVICE", "cpu, cuda:0, mps, ...", "--device")] = None,
    dtypes: Annotated[str | None, _option("LIST", "Such as fp32,bf16.")] = None,
    objective: Annotated[str | None, _option("NAME", "throughput or largest.")] = None,
    baseline: Annotated[str | None, _option("N", "The batch size that you run today.")] = None,
    memory: Annotated[str | None, _option("SIZE", "The memory budget: 8GiB.")] = None,
    headroom: Annotated[str | None, _option("SHARE", "Of the budget, left unused: 10%.")] = None,
    time: Annotated[str | None, _option("DURATION", "For the whole job: 2m.")] = None,
    min_batch_size: Annotated[str | None, _option("N", "The smallest to try.")] = None,
    max_batch_size: Annotated[str | None, _option("N", "The largest to try.")] = None,
    multiple_of: Annotated[str | None, _option("N", "Try only multiples of this.")] = None,
    effective_batch_size: Annotated[str | None, _option("N", "Kept by accumulation.")] = None,
    latency_ms: Annotated[str | None, _option("MS", "The limit on a call's p95.")] = None,
    sampler: Annotated[str | None, _option("NAME", "guided, tpe, gp, random or grid.")] = None,
    task: Annotated[str | None, _option("NAME", "An hf: model's head.", "--task")] = None,
    sequence_length: Annotated[str | None, _option("N", "Tokens in a sample.")] = None,
    use_compiler: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="torch.compile, or XLA.")
    ] = None,
    framework: _Framework = None,
    interpreter: _Interpreter = None,
    settings: Annotated[
        list[str] | None,
        _option("KEY=VALUE", "Any descriptor key: model.args.num_classes=10. Repeatable.", "--set"),
    ] = None,
    snippet: Annotated[
        str | None,
        _option("TARGET", "Also print code for torch, lightning, transformers or keras."),
    ] = None,
    as_json: _Json = False,
) -> None:
    """Tune a model here, without a server. Flags override the descriptor."""
    import batchfit
    from batchfit._documents import parse_document
    from batchfit._snippets import parse_target
    from batchfit_cli import _display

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
        "framework": framework,
        "interpreter": interpreter and _from_here(interpreter),
    }
    overrides = {key: value for key, value in flags.items() if value not in (None, [])}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise BatchfitError(f"--set takes KEY=VALUE, got {setting!r}")
        overrides[key] = parse_document(f"value: {value}".encode(), ".yaml", f"--set {key}")[
            "value"
        ]
    spec = batchfit.Spec.load(source, overrides)
    if snippet and as_json:
        raise BatchfitError("--json prints only the report; leave out --snippet")
    snippet = snippet and parse_target(snippet)
    with _display.Progress(spec) as progress:
        report = batchfit.tune(spec, on_trial=progress.add)
    if as_json:
        _print_json(report.model_dump(mode="json"))
    else:
        _display.print_report(report)
        if snippet and report.recommendation:
            print(f"\n{report.snippet(snippet)}", end="")
    if report.error:
        _display.print_error(report.error.message)
        raise typer.Exit(_BAD_INPUT if report.error.code in _BAD_INPUT_CODES else 1)
    if report.status == "cancelled":
        raise typer.Exit(130)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8470,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="BATCHFIT_DATABASE", help="sqlite:///FILE."),
    ] = None,
    allow_code: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Let jobs run code and read data under this folder. Repeatable.",
        ),
    ] = None,
) -> None:
    """Migrate the database, then serve the REST API."""
    import logging

    from batchfit import _home
    from batchfit_service import _app

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("batchfit").setLevel(logging.INFO)
    token = "BATCHFIT_TOKEN" if os.environ.get("BATCHFIT_TOKEN") else _home.home() / "token"

    def announce(url: str) -> None:
        print(f"batchfit is serving on {url}; its token is in {token}", flush=True)

    _app.serve(host, port, database, allow_code or [], announce)


@app.command()
def devices(interpreter: _Interpreter = None, as_json: _Json = False) -> None:
    """List the devices that can run here, with their memory and dtypes."""
    from batchfit._devices import list_all_devices
    from batchfit._preflight import find_interpreter
    from batchfit_cli import _display

    found, errors = list_all_devices(interpreter and find_interpreter(interpreter, Path.cwd()))
    for error in errors:
        _display.print_error(error.message)
    if as_json:
        _print_json([device.model_dump(mode="json") for device in found])
    else:
        _display.print_devices(found)


@app.command()
def doctor(
    device: Annotated[str, typer.Option(help="cpu, cuda:0, mps, a card's name, ...")] = "auto",
    framework: _Framework = None,
    interpreter: _Interpreter = None,
    as_json: _Json = False,
) -> None:
    """Prove that memory, timing and dtypes are measured rightly on a device."""
    from batchfit._doctor import examine
    from batchfit_cli import _display

    examination = examine(device, framework or "auto", interpreter)
    if as_json:
        _print_json(examination.model_dump(mode="json"))
    else:
        _display.print_examination(examination)
    raise typer.Exit(0 if examination.ok else 1)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A result must not be lost because the locale cannot show one of its letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="batchfit")
    except BatchfitError as error:
        from batchfit_cli import _display

        _display.print_error(str(error))
        sys.exit(_BAD_INPUT)
