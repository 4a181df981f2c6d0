"""The flags that override a descriptor's keys, for every command that takes a descriptor."""

import functools
import inspect
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from batchfit import BatchfitError, SpecError
from batchfit_cli._options import Framework, Interpreter, option

Overrides = dict[str, Any]
_Command = Callable[..., None]
# The parameter that holds the words after `--`, exactly as they were typed.
SCRIPT_ARGUMENTS = "script_arguments"
# The one that holds the words before the script, where those began with a launcher.
LAUNCHER = "launcher"


def with_descriptor_flags(without: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Puts the flags in the place of the command's parameter `overrides`."""
    return functools.partial(_with_flags, without=without)


def _with_flags(command: _Command, without: Collection[str]) -> _Command:
    flags = {n: p for n, p in inspect.signature(_overrides).parameters.items() if n not in without}

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        overrides = _overrides(**{name: values.pop(name) for name in flags})
        if argv := values.pop(SCRIPT_ARGUMENTS, None):
            overrides["model.argv"] = argv
        if launcher := values.pop(LAUNCHER, None):
            overrides["model.launcher"] = launcher
        try:
            command(overrides=overrides, **values)
        except SpecError as error:
            raise SpecError(_as_typed(error, overrides)) from None

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for parameter in (flags.values() if own.name == "overrides" else [own])
    ]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _overrides(
    inputs: Annotated[
        list[str] | None, option("SHAPE", "One sample's shape: 3x64x64. Repeatable.", "--input")
    ] = None,
    classes: Annotated[str | None, option("N", "Classes of the synthetic targets.")] = None,
    dataset: Annotated[str | None, option("SOURCE", "Real data: imagefolder:DIR, ...")] = None,
    mode: Annotated[
        str | None,
        option("MODE", "train, infer or generate.", "--mode", choices="train infer generate"),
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
    options: Annotated[
        str | None, option("LIST", "Also try these: channels_last,compile, ... or auto.")
    ] = None,
    objective: Annotated[
        str | None,
        option(
            "NAME",
            "training_time, throughput, largest, energy or learning.",
            choices="auto training_time throughput largest energy learning",
        ),
    ] = None,
    batch_size: Annotated[str | None, option("N", "Measure this one size; no search.")] = None,
    baseline: Annotated[str | None, option("N", "The batch size that you run today.")] = None,
    learning_rate: Annotated[str | None, option("RATE", "The one that you use today.")] = None,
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
    new_tokens: Annotated[str | None, option("N", "Tokens to generate for a prompt.")] = None,
    use_compiler: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="torch.compile, or XLA.")
    ] = None,
    price_per_hour: Annotated[str | None, option("PRICE", "Of the device, for costs.")] = None,
    runtime: Annotated[str | None, option("NAME", "native or tvm.", choices="native tvm")] = None,
    framework: Framework = None,
    interpreter: Interpreter = None,
    allow_uploads: Annotated[
        str | None, option("HOSTS", "Let trials upload to these hosts, or to all.")
    ] = None,
    allow_unprotected_files: Annotated[
        bool,
        typer.Option("--allow-unprotected-files", help="Run where your files cannot be protected."),
    ] = False,
    settings: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Any descriptor key: model.args.num_classes=10. Repeatable.", "--set"),
    ] = None,
) -> Overrides:
    from batchfit._descriptor.fixed_size import with_fixed_size

    flags = {
        "dataset.inputs": [{"shape": shape} for shape in inputs or []],
        "dataset.classes": classes,
        "dataset.source": dataset,
        "mode": mode,
        "device": device,
        "dtypes": dtypes,
        "options": options,
        "objective": objective,
        "baseline.batch_size": baseline,
        "baseline.learning_rate": learning_rate,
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
        "dataset.new_tokens": new_tokens,
        "compile": use_compiler,
        "price_per_hour": price_per_hour,
        "runtime": runtime,
        "framework": framework,
        "interpreter": interpreter and _from_here(interpreter),
        "allow_uploads": allow_uploads,
        "allow_unprotected_files": allow_unprotected_files or None,
    }
    overrides = {key: value for key, value in flags.items() if value not in (None, [])}
    overrides |= dict(map(_parse_setting, settings or []))
    return overrides if batch_size is None else with_fixed_size(overrides, batch_size)


def _as_typed(error: SpecError, overrides: Overrides) -> list[tuple[str, str]]:
    """Names the flag for a problem of a flag, and the file and key for one of a file."""
    from batchfit._render.remedies import FLAGS, as_flags

    problems = []
    for problem in error.problems:
        key = next((key for key in FLAGS if f"{problem.key}.".startswith(f"{key}.")), problem.key)
        if error.file and key not in overrides:
            problems.append((error.file, str(problem)))
        else:
            problems.append((FLAGS.get(key, problem.key), as_flags(problem.message)))
    return problems


def _from_here(interpreter: str) -> str:
    """A flag's path counts from the working directory, not from the descriptor's `root`."""
    return str(Path(interpreter).absolute()) if Path(interpreter).exists() else interpreter


def _parse_setting(setting: str) -> tuple[str, Any]:
    from batchfit._descriptor.bounds import encoding_problem
    from batchfit._descriptor.documents import parse_document

    if problem := encoding_problem(setting):
        raise BatchfitError(f"--set: {problem}")
    key, equals, value = setting.partition("=")
    if not equals:
        raise BatchfitError(f"--set takes KEY=VALUE, got {setting!r}")
    # Under its own name, since some arguments keep their spelling.
    name = key.rpartition(".")[2]
    line = f"{json.dumps(name)}: {value}"
    return key, parse_document(line.encode(), ".yaml", f"--set {key}")[name]
