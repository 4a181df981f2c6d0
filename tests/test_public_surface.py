"""What programs are written against. A line of public_surface.txt may be added, never removed.

Run this file as a script to add what is new.
"""

import dataclasses
import inspect
from pathlib import Path

import typer.main
from pydantic import BaseModel

import batchfit
import batchfit_client
from batchfit_cli._app import app
from batchfit_probe import extension
from batchfit_service._api.credentials import Credentials
from batchfit_service._app import create_app
from batchfit_service._settings import Settings

PINNED = Path(__file__).with_name("public_surface.txt")


def _signature(name, function):
    """A new argument that is required would break callers too, so those are pinned as a whole."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = (p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD)
    yield f"{name}({', '.join(required)})"
    for index, p in enumerate(parameters):
        if p.default is not p.empty:
            yield f"{name} takes {p.name}" + ("" if p.kind is p.KEYWORD_ONLY else f" at {index}")


def _python():
    for module in (batchfit, batchfit_client, extension):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isfunction(value):
                yield from _signature(name, value)
            elif inspect.isclass(value):
                yield from _members(name, value)


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("batchfit")]
    yield from (f"{name} is a {b.__name__}" for b in kind.__mro__[1:] if issubclass(b, Exception))
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    if inspect.isabstract(kind):
        yield f"{name} needs {', '.join(sorted(kind.__abstractmethods__))}"
    for member in {member for base in ours for member in vars(base)}:
        if member == "__init__" or not member.startswith(("_", "model_", "ag_")):
            value = getattr(kind, member)
            yield from (
                _signature(f"{name}.{member}", value)
                if inspect.isroutine(value)
                else [f"{name}.{member}"]
            )


def _commands(name, command):
    yield name
    for parameter in command.params:
        flags = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{name} {flag}" for flag in flags if flag.startswith("-"))
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", below)


def _rest():
    settings = Settings(*[()] * len(dataclasses.fields(Settings)))
    document = create_app(settings, None, None, Credentials("", "")).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{(route := f'{method.upper()} {path}')} answers {min(operation['responses'])}"
            yield from (f"{route} takes {p['name']}" for p in operation.get("parameters", []))
    for name, schema in document["components"]["schemas"].items():
        for field, about in schema.get("properties", {}).items():
            yield f"JSON {name}.{field}"
            yield from (f"JSON {name}.{field} may be {value}" for value in about.get("enum", []))


def surface():
    return {*_python(), *_commands("$ batchfit", typer.main.get_command(app)), *_rest()}


def test_nothing_public_is_removed_and_everything_public_is_pinned():
    pinned, found = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - found) == [], "this breaks programs; bring it back"
    assert sorted(found - pinned) == [], "if this is to be kept for good, run this file"


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
