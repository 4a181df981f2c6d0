"""Edits a script's arguments, in the forms in which people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from batchfit_probe.scripts.messages import Flag

# `${batch_size}` is an interpolation of the script's own, as in Hydra.
_PLACEHOLDER = re.compile(r"(?<!\$)\{\w+\}")

# How scripts spell each dtype, the most telling spelling first.
_SPELLINGS = {
    "fp64": ("float64", "fp64", "64-true", "double", "64"),
    "fp32": ("float32", "fp32", "32-true", "no", "none", "32"),
    "tf32": ("tf32", "tfloat32"),
    "bf16": ("mixed_bfloat16", "bf16-mixed", "bf16", "bfloat16"),
    "fp16": ("mixed_float16", "16-mixed", "fp16", "float16", "half", "16"),
    "bf16-true": ("bf16-true", "bfloat16", "bf16"),
    "fp16-true": ("16-true", "fp16-true", "float16", "fp16", "half"),
}
_STYLES = (
    {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed", "fp16-true": "16-true"},
    {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"},
    {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "fp64": "float64"},
    {"fp32": "no"},
)
# How scripts spell off and on.
_TRUTHS = (("False", "True"), ("false", "true"), ("0", "1"), ("no", "yes"), ("off", "on"))


def filled(argv: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Other braces, such as JSON's, stay as they are."""
    return [_PLACEHOLDER.sub(lambda m: str(values.get(m[0], m[0])), word) for word in argv]


def holds(argv: Sequence[str], placeholder: str) -> bool:
    return any(placeholder in _PLACEHOLDER.findall(word) for word in argv)


def owner(argv: Sequence[str], placeholder: str) -> tuple[str, slice] | None:
    """The flag whose whole value is the placeholder, and the words that it takes up."""
    for index, word in enumerate(argv):
        if word.endswith(f"={placeholder}"):
            return word.rpartition("=")[0], slice(index, index + 1)
        before = argv[index - 1] if index else ""
        if word == placeholder and before.startswith("-") and "=" not in before:
            return before, slice(index - 1, index + 1)
    return None


def without(argv: Sequence[str], placeholders: Iterable[str]) -> list[str]:
    """So that the script uses its own values for these."""
    words = list(argv)
    for placeholder in placeholders:
        while found := owner(words, placeholder):
            del words[found[1]]
    return words


def with_value(argv: Sequence[str], flag: Flag, value: str) -> list[str]:
    """In the flag's place if it is there, in the form that it was written in."""
    words, is_there = list(argv), False
    for index, word in enumerate(argv):
        name, equals, _ = word.partition("=")
        if word == "--":
            break
        if name in flag.names and equals:
            words[index], is_there = f"{name}={value}", True
        elif name in flag.names and index + 1 < len(words):
            words[index + 1], is_there = value, True
        elif word[:2] in flag.names and word[2:].isdecimal():
            words[index], is_there = word[:2] + value, True
    if is_there:
        return words
    if flag.name.startswith("-"):
        return _with_words(words, flag, flag.name, value)
    # Hydra's overrides must stand together.
    others = (n + 1 for n, word in enumerate(words) if "=" in word and not word.startswith("-"))
    end = max(others, default=len(words))
    return [*words[:end], f"{flag.name}={value}", *words[end:]]


def with_switch(argv: Sequence[str], flag: Flag) -> list[str]:
    return list(argv) if flag.name in argv else _with_words(argv, flag, flag.name)


def truth(value: bool, flag: Flag | None) -> str:
    spellings = (pair for pair in _TRUTHS if flag and {*pair} <= {*flag.choices})
    return next(spellings, ("0", "1") if flag and flag.takes_integer else _TRUTHS[0])[value]


def _with_words(argv: Sequence[str], flag: Flag, *words: str) -> list[str]:
    end = 0 if flag.goes_first else [*argv, "--"].index("--")
    return [*argv[:end], *words, *argv[end:]]


def with_option(
    argv: Sequence[str], name: str, value: bool | int, flags: Sequence[Flag]
) -> list[str]:
    """A flag that takes no value is there or not. A count of 0 leaves the script its own."""
    words, placeholder = list(argv), f"{{{name}}}"
    found = owner(words, placeholder)
    flag = next((flag for flag in flags if found and found[0] in flag.names), None)
    if found and not isinstance(value, bool) and not value:
        return without(words, [placeholder])
    if not isinstance(value, bool):
        return filled(words, {placeholder: value})
    if found and flags and (not flag or flag.is_switch) and placeholder in words[found[1]]:
        words[found[1]] = [found[0]] * value
        return filled(words, {placeholder: value})
    return filled(words, {placeholder: truth(value, flag)})


def is_full_precision(value: object) -> bool:
    return str(value).lower() in _SPELLINGS["fp32"]


def spelled(dtype: str, flag: Flag | None, texts: set[str]) -> str:
    """By the flag's choices, or else in the style of its default or of the script's own words."""
    if flag and (word := next((w for w in _SPELLINGS.get(dtype, ()) if w in flag.choices), None)):
        return word
    default = str(flag and flag.value)
    if not texts & {"bf16", "fp16"}:
        for style in _STYLES:
            if texts & {style.get("bf16"), style.get("fp16")}:
                return style.get(dtype, style.get(dtype.removesuffix("-true"), dtype))
    for style in reversed(_STYLES):
        if default in style.values() or (default == "32" and style is _STYLES[0]):
            return style.get(dtype, dtype)
    return dtype
