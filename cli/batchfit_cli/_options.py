"""What several commands share: flags, and remarks beside their output."""

import contextlib
import shlex
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from batchfit import BatchfitError


class Format(StrEnum):
    """What goes to standard output."""

    text = "text"
    json = "json"
    csv = "csv"
    markdown = "markdown"


def option(metavar: str, text: str, *names: str, choices: str = "") -> Any:
    """`choices` are offered by shell completion."""

    def complete(incomplete: str) -> list[str]:
        return [word for word in choices.split() if word.startswith(incomplete)]

    return typer.Option(
        *names,
        metavar=metavar,
        help=text,
        show_default=False,
        autocompletion=complete if choices else None,
    )


def tell(line: str) -> None:
    """On standard error, if anyone reads that."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def apply_call(job_id: str, server: str | None, *flags: str) -> str:
    """The command that applies the patch of a service's job."""
    where = ["--server", server] if server else []
    return shlex.join(["batchfit", "apply", job_id[:8], *where, *flags])


def chosen_format(output: Format, as_json: bool) -> Format:
    if as_json and output not in (Format.text, Format.json):
        raise BatchfitError(f"--json and --format {output} contradict each other; keep one")
    return Format.json if as_json else output


Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Output = Annotated[Format, typer.Option("--format", help="What to print on standard output.")]
Framework = Annotated[
    str | None, option("NAME", "torch, tensorflow, ...", choices="torch tensorflow mindspore")
]
Interpreter = Annotated[str | None, option("PYTHON", "The Python that has the framework.")]
Server = Annotated[str | None, option("URL", "By default BATCHFIT_URL, or the local service.")]
Html = Annotated[str | None, option("FILE", "Also write the report as one self-contained page.")]
Snippet = Annotated[
    str | None,
    option(
        "TARGET",
        "Also print code for torch, lightning, transformers, keras, generate or pipeline.",
        choices="torch lightning transformers keras generate pipeline",
    ),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also print every trial, figure and note.")
]
