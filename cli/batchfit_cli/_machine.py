"""`devices` and `doctor`: what can run here."""

from pathlib import Path
from typing import Annotated

import typer

from batchfit_cli._options import Framework, Interpreter, Json


def devices(interpreter: Interpreter = None, as_json: Json = False) -> None:
    """List the devices that can run here, with their memory and dtypes."""
    from batchfit._process.devices import list_all_devices
    from batchfit._tuning.preflight import find_interpreter
    from batchfit_cli import _display

    found, errors = list_all_devices(interpreter and find_interpreter(interpreter, Path.cwd()))
    for error in errors:
        _display.print_error(error.message)
    if as_json:
        _display.print_json([device.model_dump(mode="json") for device in found])
    else:
        _display.print_devices(found)


def doctor(
    device: Annotated[str, typer.Option(help="cpu, cuda:0, mps, a GPU's name, ...")] = "auto",
    framework: Framework = None,
    interpreter: Interpreter = None,
    as_json: Json = False,
) -> None:
    """Prove that memory, timing and dtypes are measured rightly on a device."""
    from batchfit._tuning.doctor import examine
    from batchfit_cli import _display

    examination = examine(device, framework or "auto", interpreter)
    if as_json:
        _display.print_json(examination.model_dump(mode="json"))
    else:
        _display.print_examination(examination)
    raise typer.Exit(0 if examination.ok else 1)
