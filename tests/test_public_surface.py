"""What programs are written against. A line of public_surface.txt may be added. It is removed only
with an upgrade step in CHANGELOG.md.

A line with ` only ` lists the most that may be needed or given; it holds while that list shrinks.
Run this file as a script to add what is new.
"""

import builtins
import dataclasses
import inspect
import json
import re
import types
import typing
from enum import Enum
from pathlib import Path

import optuna
import pytest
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
# Callers write these; the other schemas they read.
_DESCRIPTOR = ("Spec", "Model", "Dataset", "Input", "Baseline", "Limits")


class _Names(dict):
    """Also those that a module imports for type checkers alone."""

    def __missing__(self, name):
        return type(name, (), {})


def _types(annotation, function):
    """The members of a union, by their short names."""
    if isinstance(annotation, str):
        names = _Names(vars(builtins) | {"optuna": optuna} | function.__globals__)
        annotation = eval(annotation, {}, names)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    texts = (
        member.__name__ if inspect.isclass(member) else repr(member)
        for member in (typing.get_args(annotation) if is_union else [annotation])
    )
    return sorted(re.sub(r"\w+\.(?=\w)|Type\b", "", text) for text in texts)


def _only(subject, items):
    return f"{subject} only {'; '.join(sorted(items)) or '-'}"


def _signature(name, function):
    """A new argument that is required would break callers too, so those are pinned as a whole."""
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    required = (p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD)
    yield f"{name}({', '.join(required)})"
    for index, p in enumerate(parameters):
        if p.default is not p.empty:
            yield f"{name} takes {p.name}" + ("" if p.kind is p.KEYWORD_ONLY else f" at {index}")
            yield f"{name} has {p.name}={p.default!r}"
    # Plugins run without a type checker's view of ours, so only callers' types are pinned.
    if not name.startswith("batchfit_probe"):
        for p in (p for p in parameters if p.annotation is not p.empty):
            yield from (f"{name} accepts {p.name}: {t}" for t in _types(p.annotation, function))
        yield _only(f"{name} returns", _types(signature.return_annotation, function))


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
    yield _only(f"{name} needs", (p.name for p in command.params if p.required))
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            if flag.startswith("-"):
                yield f"{name} {flag}"
                kind = "switch" if parameter.is_flag else "value"
                yield f"{name} {flag} is a {kind}, by default {parameter.default}"
                choices = type(parameter.default) if isinstance(parameter.default, Enum) else []
                yield from (f"{name} {flag} may be {choice}" for choice in choices)
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", below)


def _alternatives(schema):
    """Each type that a JSON schema allows, with the closed set of its values if it has one."""
    for one in schema.get("anyOf", []):
        yield from _alternatives(one)
    if inner := schema.get("items") or schema.get("additionalProperties"):
        kinds = _alternatives(inner) if isinstance(inner, dict) else [("any", [])]
        yield from ((f"{schema['type']} of {kind}", values) for kind, values in kinds)
    elif "anyOf" not in schema:
        kind = schema.get("type") or schema.get("$ref", "any").rpartition("/")[2]
        yield kind, schema.get("enum") or [schema[key] for key in ("const",) if key in schema]


def _value(subject, schema, is_input):
    found = list(_alternatives(schema))
    yield from (f"{subject} may be {value}" for _, values in found for value in values)
    if is_input:
        yield from (f"{subject} accepts {kind}" for kind, _ in found)
    else:
        yield _only(f"{subject} is", {kind for kind, _ in found})
    # A section's default is that of its keys.
    if not isinstance(default := schema.get("default"), dict | None):
        yield f"{subject} is by default {json.dumps(default)}"


def _openapi():
    settings = Settings(*[()] * len(dataclasses.fields(Settings)))
    return create_app(settings, None, None, Credentials("", "")).openapi()


def _rest(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, status = f"{method.upper()} {path}", min(operation["responses"])
            yield f"{route} answers {status}"
            if body := operation["responses"][status].get("content", {}).get("application/json"):
                yield from _value(f"{route} reply", body["schema"], False)
            parameters = operation.get("parameters", [])
            yield _only(f"{route} needs", (p["name"] for p in parameters if p["required"]))
            for p in parameters:
                yield f"{route} takes {p['name']}"
                yield from _value(f"{route} {p['name']}", p["schema"], True)
    for name, schema in document["components"]["schemas"].items():
        required = schema.get("required", [])
        yield _only(f"JSON {name} needs", required)
        for field, about in schema.get("properties", {}).items():
            yield f"JSON {name}.{field}"
            yield from _value(f"JSON {name}.{field}", about, name in _DESCRIPTOR)


def surface():
    commands = _commands("$ batchfit", typer.main.get_command(app))
    return {*_python(), *commands, *_rest(_openapi())}


def broken(pinned, found):
    """The pinned lines that `found` no longer honours."""
    lists = dict(line.split(" only ") for line in found if " only " in line)

    def holds(line):
        subject, only, most = line.partition(" only ")
        if only:
            return subject in lists and {*lists[subject].split("; ")} <= {*most.split("; "), "-"}
        if call := re.fullmatch(r"([\w.]+)\((.*)\)", line):
            # Its last required arguments may have been given defaults.
            name, words = call[1], call[2].split(", ")
            return any(
                f"{name}({', '.join(words[:kept])})" in found
                and all(
                    f"{name} takes {w} at {i}" in found for i, w in enumerate(words) if i >= kept
                )
                for kept in range(len(words))
            )
        return False

    return sorted(line for line in pinned - found if not holds(line))


def test_nothing_public_is_broken():
    assert broken(set(PINNED.read_text().splitlines()), surface()) == [], "bring it back"


def test_everything_public_is_pinned():
    new = surface() - set(PINNED.read_text().splitlines())
    assert sorted(new) == [], "if this is to be kept for good, run this file"


def _function(source):
    exec(f"def f{source}: ...", names := {})
    return set(_signature("f", names["f"]))


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        ("(a: int | str, b: int = 1, *, c: int = 2) -> int | None", False),
        ("(a: int = 0, b: int = 1) -> int", False),
        ("(a: int, b: int = 2) -> int | None", True),
        ("(a: str, b: int = 1) -> int | None", True),
        ("(a: int, b: int) -> int | None", True),
        ("(a: int, c: int = 2, b: int = 1) -> int | None", True),
        ("(a: int, b: int = 1) -> int | str | None", True),
    ],
)
def test_a_signature_may_widen_but_not_change(later, breaks):
    assert bool(broken(_function("(a: int, b: int = 1) -> int | None"), _function(later))) is breaks


_OR_ANYTHING = {"properties": {"a": {"anyOf": [{"type": "string", "enum": ["x"]}, {}]}}}


@pytest.mark.parametrize(
    ("name", "change", "breaks"),
    [
        ("Limits", _OR_ANYTHING, False),
        ("Trial", _OR_ANYTHING, True),
        ("Trial", {"properties": {"a": {"type": "string", "enum": ["y"]}}}, True),
        ("Trial", {"required": ["a"]}, True),
    ],
)
def test_what_callers_write_may_widen_and_what_they_read_may_not(name, change, breaks):
    schema = {"properties": {"a": {"type": "string", "enum": ["x"]}}}
    before, after = (
        set(_rest({"paths": {}, "components": {"schemas": {name: one}}}))
        for one in (schema, schema | change)
    )
    assert bool(broken(before, after)) is breaks


def test_every_schema_and_field_is_described_in_openapi():
    schemas = _openapi()["components"]["schemas"]
    assert {*_DESCRIPTOR, "Report", "Job", "Problem"} <= schemas.keys()
    described = {
        f"{name}.{field}": about.get("description")
        for name, schema in schemas.items()
        for field, about in schema.get("properties", {}).items()
    }
    assert [field for field, text in described.items() if not text] == []


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
