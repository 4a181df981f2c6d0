"""Reads descriptor documents as people really save them, and refuses abusive ones quickly."""

from __future__ import annotations

import codecs
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from batchfit._errors import SpecError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000

_TOO_DEEP = "is nested more than {} levels deep; flatten it"
_TOO_MANY = "holds more than {:,} values, aliases expanded; shorten it"
_TAG = "tag:yaml.org,2002:"


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        hint = "give a descriptor file, or a model such as torchvision:resnet18"
        raise SpecError([("", f"{cause}; {hint}")], str(path)) from None
    return parse_document(raw, path.suffix.lower(), str(path))


def parse_document(raw: bytes, suffix: str, file: str | None = None) -> dict[str, Any]:
    """Parse JSON or TOML when `suffix` says so, and YAML otherwise."""
    try:
        if len(raw) > MAX_BYTES:
            raise ValueError(f"is larger than {MAX_BYTES // 1024} KiB; is it really a descriptor?")
        text = _decode(raw)
        if suffix == ".json":
            data = json.loads(text, object_pairs_hook=_without_duplicates)
        elif suffix == ".toml":
            data = tomllib.loads(text)
        else:
            data = yaml.load(text, _Loader)
        if not isinstance(data, dict):
            raise ValueError("expected keys with values, such as `model: torchvision:resnet18`")
    except RecursionError:
        raise SpecError([("", _TOO_DEEP.format(MAX_DEPTH))], file) from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = str(error.problem).replace("'\\t' that cannot start any token", "TAB; use spaces")
        raise SpecError([("", line + cause)], file) from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise SpecError([("", f"is not valid {suffix[1:].upper()}: {error}")], file) from None
    except (ValueError, yaml.YAMLError) as error:
        raise SpecError([("", str(error))], file) from None
    check_size(data, file)
    return data


def check_size(
    data: object, file: str | None = None, values: int = MAX_VALUES, depth: int = MAX_DEPTH
) -> None:
    """Bound depth and size before anything walks the data recursively."""
    pending, count = [(data, 1)], 0
    while pending:
        value, level = pending.pop()
        if (count := count + 1) > values:
            raise SpecError([("", _TOO_MANY.format(values))], file)
        if level > depth + 1:
            raise SpecError([("", _TOO_DEEP.format(depth))], file)
        if isinstance(value, Mapping):
            pending += [(item, level + 1) for pair in value.items() for item in pair]
        elif isinstance(value, list | tuple):
            pending += [(item, level + 1) for item in value]
        elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise SpecError([("", f"{value[:40]!a} is not valid Unicode; retype it")], file)


def _decode(raw: bytes) -> str:
    # JSON's detection rules hold for any text that starts with ASCII or a byte order mark.
    encoding = json.detect_encoding(raw)
    try:
        text = codecs.decode(raw, encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {encoding}; save the file as UTF-8") from None
    # Text pasted from a web page brings no-break spaces as indentation.
    text = re.sub(
        r"(?m)^[ \xa0]+|(?<=[:=])\xa0|\xa0(?==)", lambda spaces: " " * len(spaces[0]), text
    )
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"the key {key!r} is given twice; keep one")
        data[key] = value
    return data


class _Loader(yaml.SafeLoader):
    """YAML 1.2 scalars (`010` is ten, `1e3` a number, `no` a word), without duplicate keys."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_document(self, node: yaml.Node) -> Any:
        # Merge keys expand while the document is built, so count on the node graph first.
        pending, count = [node], 0
        while pending:
            current = pending.pop()
            if (count := count + 1) > MAX_VALUES:
                raise ValueError(_TOO_MANY.format(MAX_VALUES))
            if isinstance(current, yaml.MappingNode):
                _refuse_duplicates(current)
                pending += [item for pair in current.value for item in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += current.value
        return super().construct_document(node)


def _refuse_duplicates(mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise ValueError(
                    f"the key {key.value!r} is given twice "
                    f"(lines {lines[key.value]} and {line}); keep one"
                )
            lines[key.value] = line


for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(?:_[0-9]+)*",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))
