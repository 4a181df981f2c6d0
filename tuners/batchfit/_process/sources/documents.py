"""The values in settings files: YAML, JSON, TOML, and lines of `key = value`."""

from __future__ import annotations

import codecs
import json
import re
import tomllib
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import yaml

from batchfit._process.sources.text import Scalar, SourceFile, Value, number_in

_VALUE = r"""(?P<quote>["']?)(?P<word>[\w.+-]{1,24})(?P=quote)"""
# No number that a person would write.
_FIRST_MARK = 7_300_000_000_000_001


class Document(SourceFile):
    """It is UTF-8, with or without a byte order mark."""

    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(name, content, "utf-8-sig" if content[:3] == codecs.BOM_UTF8 else "utf-8")


class Yaml(Document):
    """An alias stands for a value of its own, unless its anchor's key has the same name."""

    @cached_property
    def scalars(self) -> list[Scalar]:
        found: list[Scalar] = []
        try:
            events = yaml.parse(self.text, yaml.SafeLoader)
            for event in events:
                self._read(event, events, (), found, anchors={})
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        return found

    @property
    def takes_short_exponents(self) -> bool:
        return False

    def _read(
        self,
        event: yaml.Event,
        events: Iterator[yaml.Event],
        path: tuple[str, ...],
        found: list[Scalar],
        anchors: dict[str | None, Scalar],
    ) -> None:
        """Reads the node that `event` begins."""
        if isinstance(event, yaml.MappingStartEvent):
            while not isinstance(key := next(events), yaml.MappingEndEvent):
                self._read(key, events, path, [], anchors)
                self._read(
                    next(events), events, (*path, getattr(key, "value", "?")), found, anchors
                )
        elif isinstance(event, yaml.SequenceStartEvent):
            for index, item in enumerate(events):
                if isinstance(item, yaml.SequenceEndEvent):
                    break
                self._read(item, events, (*path, str(index)), found, anchors)
        elif isinstance(event, yaml.ScalarEvent) and event.end_mark:
            end = event.end_mark.index - bool(event.style)
            if event.value and self.text.endswith(event.value, 0, end):
                value = _value_of(event.value, is_quoted=bool(event.style))
                found.append(Scalar(end - len(event.value), end, value, ".".join(path)))
                anchors[event.anchor] = found[-1]
        elif isinstance(event, yaml.AliasEvent) and event.start_mark and event.end_mark:
            anchor = anchors.get(event.anchor)
            if anchor and path and anchor.path.rpartition(".")[2] != path[-1]:
                start, end = event.start_mark.index, event.end_mark.index
                found.append(Scalar(start, end, anchor.value, ".".join(path)))


class _Marked(Document):
    """Its parser tells no positions. So each thing that looks like a value is replaced by a number
    of its own, and those that the parser then finds are the real ones."""

    _pattern: ClassVar[re.Pattern[str]]

    @abstractmethod
    def _parse(self, text: str) -> object:
        """The document as Python's lists and dicts."""

    @cached_property
    def scalars(self) -> list[Scalar]:
        marked: dict[object, re.Match[str]] = {}

        def mark(match: re.Match[str]) -> str:
            marked[number := _FIRST_MARK + len(marked)] = match
            return f"{match['before']}{number}"

        found = []
        for path, value in _leaves(self._parse(self._pattern.sub(mark, self.text))):
            if match := marked.get(value):
                word = _value_of(match["word"], is_quoted=bool(match["quote"]))
                found.append(Scalar(*match.span("word"), word, path))
        return found


class Json(_Marked):
    """Comments are passed over, as the loaders that allow them do."""

    _pattern = re.compile(rf'(?P<before>(?<!\\)"\s*:\s*){_VALUE}(?=\s*[,}}/])')

    def _parse(self, text: str) -> object:
        return json.loads(re.sub(r'("(?:[^"\\]|\\.)*")|//.*', r"\1", text))


class Toml(_Marked):
    """Inline tables too."""

    _pattern = re.compile(rf"(?P<before>=[ \t]*){_VALUE}(?=[ \t]*([,}}#\r\n]|$))")

    def _parse(self, text: str) -> object:
        return tomllib.loads(text)


class Assignments(Document):
    """INI files, gin and dotenv."""

    _LINE = re.compile(
        r"(?m)^[ \t]*(?:\[(?P<section>[^\]\r\n]+)\]"
        rf"|(?:export )?(?P<key>[\w./-]+)[ \t]*[=:][ \t]*{_VALUE}[ \t]*(?=[#;\r\n]|$))"
    )

    @cached_property
    def scalars(self) -> list[Scalar]:
        found, section = [], ""
        for match in self._LINE.finditer(self.text):
            if match["section"]:
                section = f"{match['section']}."
            else:
                value = _value_of(match["word"], is_quoted=bool(match["quote"]))
                found.append(Scalar(*match.span("word"), value, section + match["key"]))
        return found


def _value_of(word: str, is_quoted: bool) -> Value:
    if word.lower() in ("true", "false") and not is_quoted:
        return word.lower() == "true"
    return word if (number := number_in(word)) is None else number


def _leaves(value: object, *path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, *path, str(key))
    else:
        yield ".".join(path), value
