"""Reads descriptor documents as people really save them, and refuses abusive ones quickly."""

from __future__ import annotations

import io
import json
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml

from batchfit._descriptor import bounds, source_hints
from batchfit._descriptor.bounds import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from batchfit._errors import SpecError
from batchfit_probe import registry

_TAG = "tag:yaml.org,2002:"
_NUMBERS = (_TAG + "int", _TAG + "float")


def read_document(path: Path) -> dict[str, Any]:
    if hint := source_hints.for_file(str(path)):
        raise SpecError([("", f"cannot be tuned as it is; {hint}")], str(path))
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        hint = source_hints.for_name(str(path)) if isinstance(error, FileNotFoundError) else None
        hint = hint or "give a script, a descriptor file, or a model such as torchvision:resnet18"
        raise SpecError([("", f"{cause}; {hint}")], str(path)) from None
    return parse_document(raw, path.suffix.lower(), str(path))


def parse_document(raw: bytes, suffix: str, file: str | None = None) -> dict[str, Any]:
    """Parse JSON or TOML when `suffix` says so, and YAML otherwise."""
    try:
        if len(raw) > MAX_BYTES:
            raise ValueError(f"is larger than {MAX_BYTES // 1024} KiB; is it really a descriptor?")
        text = _with_plain_spaces(decode(raw), "=" if suffix == ".toml" else ":")
        if suffix == ".json":
            data = _load_json(text)
        elif suffix == ".toml":
            bounds.check_toml(text)
            data = tomllib.loads(text)
        else:
            data = _load_yaml(text)
        if not isinstance(data, dict):
            raise ValueError("expected keys with values, such as `model: torchvision:resnet18`")
    except RecursionError:
        raise SpecError([("", TOO_DEEP.format(MAX_DEPTH))], file) from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise SpecError([("", f"is not valid {suffix[1:].upper()}: {error}")], file) from None
    except (ValueError, yaml.YAMLError) as error:
        raise SpecError([("", str(error)[:500])], file) from None
    bounds.check_size(data, file)
    return data


def as_yaml(keys: dict[str, Any]) -> str:
    """Text that `parse_document` reads back as `keys`."""

    class Dumper(yaml.SafeDumper):
        """Quotes just what the loader would take for something else."""

        yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    return yaml.dump(keys, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def _load_yaml(text: str) -> object:
    # JSON may be indented with tabs, which YAML forbids.
    if text.lstrip().startswith("{"):
        try:
            return _load_json(text)
        except json.JSONDecodeError as error:
            if "\n\t" in text:
                raise ValueError(f"is not valid JSON: {error}") from None
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    except (LookupError, TypeError, AttributeError, OverflowError):
        raise ValueError("a value does not fit its !!tag; remove the tag") from None


def _load_json(text: str) -> object:
    return json.loads(text, object_pairs_hook=_without_duplicates)


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    """The parser often notices a mistake some lines after it was made."""
    cause = str(error.problem).replace("'\\t' that cannot start any token", "TAB; use spaces")
    if not (mark := error.problem_mark):
        return cause
    opened = error.context_mark or mark
    # The parser would quote the value, which may be a password.
    if re.search("undefined alias|constructor for the tag|undefined tag handle", cause):
        return f"line {mark.line + 1}: a value that starts with * or ! needs quotes; add them"
    if "quoted scalar" in str(error.context) and "unexpected" in cause:
        return f"line {opened.line + 1}: this quote is never closed; close it"
    if "flow" in str(error.context) and opened.line < mark.line:
        return f"line {opened.line + 1}: this bracket is never closed, or lacks a comma"
    if cause.startswith(("mapping values are not allowed", "could not find expected ':'")):
        lines = list(enumerate(text.split("\n")[: opened.line + 1], 1))
        for number, line in lines[:-4:-1]:
            if key := re.match(r"[ -]*+([\w.-]++):(?=[^\s/])", line):
                return f"line {number}: put a space after `{key[1][:40]}:`"
            if key := re.match(r"[ -]*+([\w.-]++) *+=", line):
                return f"line {number}: in YAML, write `{key[1][:40]}: VALUE`, without `=`"
        mark = opened
    return f"line {mark.line + 1}: {cause}"


def decode(raw: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ending."""
    # JSON's detection rules hold for any text that starts with ASCII or a byte order mark.
    encoding = json.detect_encoding(raw)
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding).read()
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"line {line} is not valid {encoding}; save the file as UTF-8") from None


def _with_plain_spaces(text: str, separator: str) -> str:
    """Text pasted from a web page brings no-break spaces as indentation and beside a key's
    separator. Within quotes they are part of a value."""
    if "\xa0" not in text:
        return text
    quoted = r""""(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?"""
    spaces = rf"^[ \xa0]+|(?<={separator})\xa0" + (r"|\xa0(?==)" if separator == "=" else "")
    return re.sub(rf"(?m)({quoted})|{spaces}", lambda m: m[1] or " " * len(m[0]), text)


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

    _nodes = _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        # Reading is slow, so it ends as soon as a bound is passed.
        self._nodes, self._depth = self._nodes + 1, self._depth + 1
        if self._nodes > MAX_VALUES:
            raise ValueError(TOO_MANY.format(MAX_VALUES))
        if self._depth > MAX_DEPTH + 1:
            raise ValueError(TOO_DEEP.format(MAX_DEPTH))
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def stale_possible_simple_keys(self) -> None:
        # The scanner runs ahead of the nodes, and looks at every open bracket for each token.
        if self.flow_level > MAX_DEPTH + 1:
            raise ValueError(TOO_DEEP.format(MAX_DEPTH))
        super().stale_possible_simple_keys()

    def construct_document(self, node: yaml.Node) -> Any:
        # Merge keys expand while the document is built, so count on the node graph first.
        pending, count = [node], 0
        while pending:
            current = pending.pop()
            if (count := count + 1) + len(pending) > MAX_VALUES:
                raise ValueError(TOO_MANY.format(MAX_VALUES))
            if isinstance(current, yaml.MappingNode):
                _refuse_duplicates(current)
                _keep_spelling(current)
                pending += [item for pair in current.value for item in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += current.value
        return super().construct_document(node)


def _keep_spelling(mapping: yaml.MappingNode) -> None:
    """As numbers, the revisions `0123456` and `1.10` would name other commits, and a script's
    `007` another folder."""
    for key, value in mapping.value:
        if key.value == "argv" and isinstance(value, yaml.SequenceNode):
            for word in value.value:
                word.tag = _TAG + "str" if word.tag in _NUMBERS else word.tag
        elif (
            value.tag in _NUMBERS
            and isinstance(key.value, str)
            and any(key.value in c.text_args for c in registry.catalogues().values())
        ):
            is_plain = re.fullmatch("0|[1-9][0-9]*", str(value.value))
            value.tag = value.tag if is_plain else _TAG + "str"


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
