"""Reads the flags that Hydra, jsonargparse (as in LightningCLI), tyro and fire derive."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from batchfit_probe.hooks import after_import, rebind, wrap
from batchfit_probe.scripts.messages import Flag
from batchfit_probe.scripts.parsers import Report, make_flag

_DEEPEST = 8


def watch_structured_parsers(report: Report) -> None:
    after_import("hydra._internal.hydra", lambda module: _watch_hydra(module, report))
    after_import("jsonargparse", lambda module: _watch_jsonargparse(module, report))
    after_import("tyro", lambda module: _watch_tyro(module, report))
    after_import("fire.core", lambda module: _watch_fire(module, report))


def _leaves(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    """Each single value in nested settings, by its dotted key."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        value = {name: getattr(value, name, None) for name in fields}
    elif hasattr(type(value), "model_fields"):  # pydantic's
        value = dict(value)
    if isinstance(value, Mapping) and len(path) < _DEEPEST:
        for key, part in value.items():
            yield from _leaves(part, *path, str(key))
    elif path and isinstance(value, int | float | str | None):
        yield ".".join(path), value


def _dashed(key: str, value: object, is_switch: bool = False) -> Flag:
    """For a parser that takes a key with hyphens and with underscores."""
    names = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
    return make_flag(names, key, value, False, None, is_switch=is_switch)


def _watch_hydra(module: Any, report: Report) -> None:
    """Only `run` takes overrides from the command line."""

    def run_job(original: Any, **keys: Any) -> Any:
        values = module.OmegaConf.to_container(keys["config"], resolve=False)
        own = (
            (k, v) for k, v in _leaves(values) if not k.startswith("hydra.") and "${" not in str(v)
        )
        report([make_flag([k, f"+{k}", f"++{k}"], k, v, False, None) for k, v in own])
        return original(**keys)

    wrap(module, "run_job", run_job)


def _watch_jsonargparse(module: Any, report: Report) -> None:
    depth = 0

    def parse(original: Any, parser: Any, *args: Any, **keys: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            parsed = original(parser, *args, **keys)
        finally:
            depth -= 1
        values = parsed.as_dict() if not depth else {}
        # A subcommand's flags are written after it, without its name.
        while isinstance(inner := values.get(str(values.get("subcommand"))), Mapping):
            values = inner
        report([make_flag([f"--{k}"], k, v, False, None) for k, v in _leaves(values)])
        return parsed

    wrap(module.ArgumentParser, "parse_args", parse)


def _watch_tyro(module: Any, report: Report) -> None:
    def show(values: object) -> None:
        report([_dashed(key, value, isinstance(value, bool)) for key, value in _leaves(values)])

    def cli(original: Any, target: Any, *args: Any, **keys: Any) -> Any:
        if not inspect.isfunction(target):
            show(result := original(target, *args, **keys))
            return result

        @functools.wraps(target)
        def reporting(*positional: Any, **named: Any) -> Any:
            show(inspect.signature(target).bind(*positional, **named).arguments)
            return target(*positional, **named)

        return original(reporting, *args, **keys)

    original = module.cli
    wrap(module, "cli", cli)
    rebind("cli", original, module.cli)


def _watch_fire(module: Any, report: Report) -> None:
    def make_parser(original: Any, function: Any, *args: Any) -> Any:
        parse = original(function, *args)

        def reporting(words: list[str]) -> Any:
            (positional, named), *_ = result = parse(words)
            with contextlib.suppress(TypeError, ValueError):
                bound = inspect.signature(function).bind(*positional, **named)
                bound.apply_defaults()
                # A flag for a value that was given by its position would shift the others.
                pairs = itertools.pairwise(sys.argv)
                bare = {word for before, word in pairs if before[:1] != "-" or "=" in before}
                values = {**bound.arguments, **named}.items()
                own = ((k, v) for k, v in values if isinstance(v, int | float | str))
                report([_dashed(k, v) for k, v in own if str(v) not in bare])
            return result

        return reporting

    wrap(module, "_MakeParseFn", make_parser)
