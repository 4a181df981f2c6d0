"""Reads the flags of a script's own parser: argparse and its subclasses, click, typer or absl.

`structured_parsers` reads those that make their flags from functions, classes or files."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.scripts.messages import Flag

Report = Callable[[list[Flag]], None]


def watch_parsers(report: Report) -> None:
    """`report` gets the flags of each command line that is parsed."""
    _watch_argparse(report)
    for name in ("click.core", "typer._click.core"):
        after_import(name, lambda core: _watch_click(core, report))
    after_import("absl.flags", lambda flags: _watch_absl(flags, report))


def make_flag(
    names: Iterable[str],
    variable: str,
    value: object,
    is_integer: bool,
    choices: Any,
    goes_first: bool = False,
    is_switch: bool = False,
) -> Flag:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str) and value.isdecimal():
        value, is_integer = int(value), True
    is_plain = type(value) in (bool, int, float, str)
    known = value if is_plain and isinstance(value, int | float | str) else None
    words = [str(getattr(choice, "value", choice)) for choice in choices or ()][:64]
    is_integer |= type(known) is int
    return Flag(list(names), known, is_integer, words, goes_first, variable, is_switch)


def _watch_argparse(report: Report) -> None:
    # A subcommand's parser runs inside its parent's.
    found: list[Flag] = []
    running: list[argparse.ArgumentParser] = []

    def parse(original: Any, parser: argparse.ArgumentParser, *args: Any, **keys: Any) -> Any:
        running.append(parser)
        try:
            values, rest = original(parser, *args, **keys)
        finally:
            running.pop()
        takes_rest = any(a.nargs in (argparse.PARSER, argparse.REMAINDER) for a in parser._actions)
        found.extend(
            make_flag(
                action.option_strings,
                action.dest,
                getattr(values, action.dest, None),
                action.type is int,
                action.choices,
                takes_rest and not running,
                action.nargs == 0,
            )
            for action in parser._actions
            if action.option_strings and (action.nargs in (None, "?") or _turns_on(action))
        )
        if not running:
            flags, found[:] = found[:], []
            report(flags)
        return values, rest

    wrap(argparse.ArgumentParser, "parse_known_args", parse)


def _turns_on(action: argparse.Action) -> bool:
    is_paired = isinstance(action, argparse.BooleanOptionalAction)
    return is_paired or (action.nargs == 0 and action.const is True)


def _watch_click(core: Any, report: Report) -> None:
    def make_context(original: Any, command: Any, *args: Any, **keys: Any) -> Any:
        context = original(command, *args, **keys)
        options = (p for p in command.params if p.param_type_name == "option")
        report(
            [
                make_flag(
                    option.opts,
                    option.name,
                    context.params.get(option.name),
                    getattr(kind := getattr(option, "type", None), "name", "").startswith("int"),
                    getattr(kind, "choices", None),
                    hasattr(command, "commands"),
                    getattr(option, "is_flag", False),
                )
                for option in options
            ]
        )
        return context

    wrap(core.Command, "make_context", make_context)


def _watch_absl(flags: Any, report: Report) -> None:
    def parse(original: Any, values: Any, *args: Any, **keys: Any) -> Any:
        rest = original(values, *args, **keys)
        report(
            [
                make_flag(
                    [f"--{name}"],
                    name,
                    values[name].value,
                    values[name].flag_type() == "int",
                    getattr(values[name].parser, "enum_values", None),
                    is_switch=values[name].boolean,
                )
                for name in values
            ]
        )
        return rest

    wrap(flags.FlagValues, "__call__", parse)
