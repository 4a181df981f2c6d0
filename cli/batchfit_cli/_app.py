"""Puts the commands together."""

import io
import sys
from typing import Annotated

import typer

from batchfit import BatchfitError, __version__
from batchfit_cli import _apply, _compare, _diff, _jobs, _lookup, _machine, _serve, _tune
from batchfit_cli._script_line import ScriptCommand, is_source

app = typer.Typer(
    help="Find the batch size and dtype a model should use on this machine, by measuring.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    _tune.tune,
    _apply.apply,
    _serve.serve,
    _lookup.lookup,
    _machine.devices,
    _machine.doctor,
    _compare.compare,
    _diff.check,
    _diff.diff,
):
    takes_scripts = command in (_tune.tune, _lookup.lookup, _diff.check)
    app.command(cls=ScriptCommand if takes_scripts else None)(command)
app.add_typer(_jobs.app, name="jobs")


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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A result must not be lost because the locale cannot show one of its letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.argv[1:] and is_source(sys.argv[1]):
            raise BatchfitError(f"a command comes first, as in `batchfit tune {sys.argv[1]}`")
        app(prog_name="batchfit")
    except BatchfitError as error:
        from batchfit_cli import _display

        _display.print_error(str(error))
        is_outage = (
            isinstance(error, ConnectionError | TimeoutError) or getattr(error, "status", 0) >= 429
        )
        sys.exit(1 if is_outage else _tune.BAD_INPUT)
