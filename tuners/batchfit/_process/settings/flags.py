"""A value on the command line: a flag of the script's parser, or a word that the user typed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from batchfit._process.settings import arguments
from batchfit._process.settings.base import Invocation, KnownProgram, Setting
from batchfit._process.sources.text import Value, number_in
from batchfit_probe.scripts.messages import Flag

_NAME = re.compile(r"[-+]{0,2}[A-Za-z][\w.-]*")
_WORD = re.compile(r"\w[\w-]*")
_TRUTHS = (("False", "True"), ("false", "true"))


class FlagSetting(Setting):
    """It is changed where the user typed it, or else added."""

    is_argument = True

    def __init__(self, flag: Flag) -> None:
        self.flag, self.value, self.meaning = flag, flag.value, flag.meaning

    @property
    def where(self) -> str:
        return self.flag.name

    @property
    def takes_integer(self) -> bool:
        return self.flag.takes_integer

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        if self.flag.is_switch:
            return replace(invocation, argv=arguments.with_switch(invocation.argv, self.flag))
        word = arguments.truth(value, self.flag) if isinstance(value, bool) else str(value)
        return replace(invocation, argv=arguments.with_value(invocation.argv, self.flag, word))


class TypedNumber(Setting):
    """A number without a name, as in `train.py data/ 32`."""

    is_argument = True

    def __init__(self, argv: list[str], index: int) -> None:
        self._word, self._equals_before = argv[index], argv[:index].count(argv[index])
        self._index, self.value = index, number_in(argv[index])

    @property
    def where(self) -> str:
        return f"argument {self._index + 1}"

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        argv = list(invocation.argv)
        equal = [index for index, word in enumerate(argv) if word == self._word]
        argv[equal[min(self._equals_before, len(equal) - 1)]] = str(value)
        return replace(invocation, argv=argv)


def on_command_line(program: KnownProgram) -> Iterator[Setting]:
    """The parser's flags, then the values that were typed for a parser that shows none."""
    yield from map(FlagSetting, program.flags)
    known = {name for flag in program.flags for name in flag.names}
    for index, (before, word) in enumerate(itertools.pairwise(["", *program.argv])):
        name, equals, text = word.rpartition("=")
        name = name if equals else before
        if name in known:
            continue
        number = number_in(text)
        # Without its dashes, only a key such as yacs's `SOLVER.BATCH` names the next word.
        is_key = bool(equals) or name.startswith("-") or ("." in name and name.isupper())
        if not (is_key and _NAME.fullmatch(name)):
            yield from [TypedNumber(program.argv, index)] * (number is not None and not equals)
        elif number is not None:
            yield FlagSetting(Flag([name], number, isinstance(number, int)))
        elif pair := next((pair for pair in _TRUTHS if text in pair), None):
            yield FlagSetting(Flag([name], text == pair[1], False, list(pair)))
        elif _WORD.fullmatch(text):
            yield FlagSetting(Flag([name], text, False))


def hydra_argument(
    program: KnownProgram, target: str, name: str, value: Value | None = None
) -> Setting | None:
    """Of the one object that Hydra builds from a `_target_` of this pattern."""
    built = (flag for flag in program.flags if re.fullmatch(target, str(flag.value)))
    groups = [
        flag.name.removesuffix("_target_") for flag in built if flag.name.endswith("_target_")
    ]
    if len(groups) != 1:
        return None
    key = groups[0] + name
    own = next((flag for flag in program.flags if flag.name == key), None)
    return FlagSetting(own or Flag([f"+{key}"], value, type(value) is int))
