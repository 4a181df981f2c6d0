"""Finds secrets in a command line: by their names, by their place in a URL, and by their shapes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchfit._secrets.names import is_secret, looks_random

# It needs no quoting in a shell, a URL, YAML or Markdown.
MASK = "redacted-by-batchfit"

# A flag, or a key as yacs takes it: `WANDB.API_KEY value`.
_NAME = re.compile(r"--?[A-Za-z][\w.-]*|[A-Z][A-Z0-9_]*[._][A-Z0-9_.]+")
_FLAG = re.compile(r"--.*|-[A-Za-z][a-z_-]*", re.DOTALL)
# A whole word, as in `--api-key=X`, Hydra's `+wandb.api_key=X`, or the header `X-Api-Key: X`.
_SETTING = re.compile(r"[+~]{0,2}([\w.-]+)(?:=|: )(.*)", re.DOTALL)
# Within a word: JSON, a connection string, a URL's query, or the arguments of another program.
_KEY = re.compile(
    r"""(?<![\w.-])(?<!//)(?:([\w.-]{1,80}+)\\?["']? {0,4}[:=] {0,4}"""
    r"""|(--[\w.-]{1,80}+)["']?,? ++(?!["']?-))"""
)
_VALUE = re.compile(
    r'\\"(.{0,8192}?)\\"|"((?:[^"\\]|\\.){0,8192}+)"|'
    r"'([^']{0,8192}+)'|\{([^{}:]{1,256}+)\}"
    r"""|(?:(?i:bearer|basic|token) +)?([^\s,;&"'{\[\])}]{1,4096}+)""",
    re.DOTALL,
)
_UP_TO_SEMICOLON = re.compile(r"""([^;"'{]{1,4096}+)""")
_URL_USER = re.compile(r"https?://([^\s:/@]{16,512}+)(?=@|:[^\s/@]*@)")
_SHAPES = re.compile(
    "|".join(
        (
            # A URL's password, which may hold an @ or a slash. A port is none.
            r'://[^\s:/]{0,256}+:(?!\d{1,5}[/?,])((?:(?!://)[^\s"]){1,1024})@',
            r":([^\s:@]{1,256}+)@tcp\(",
            r"\b(?i:bearer) +([\w.~+/=-]{12,})",
            r"hooks\.slack\.com/\w+/([\w/]{20,})",
            r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})",
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]+-----)?)",
            r"(?<![A-Za-z0-9])("
            r"(?:hf|api_org|gh[pousr]|npm|r8|gsk|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,}"
            r"|(?:github_pat_|glpat-|wandb_v1_|pypi-AgE|AIza|ya29\.|xox[abeprs]-)[\w-]{16,}"
            r"|sk-(?=[\w-]{0,60}[A-Za-z0-9]{16})[\w-]{20,}"
            r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|dapi[0-9a-f]{32}"
            r"|eyJ[\w-]{8,4096}+\.[\w-]{8,}\.[\w-]*"
            r")",
        )
    )
)


class Span(NamedTuple):
    """Where a secret lies in a text, and the flag or key that names it."""

    start: int
    end: int
    name: str = ""


def is_name(word: str) -> bool:
    """Whether the next word may be its value."""
    return bool(_NAME.fullmatch(word))


def in_word(word: str, before: str) -> list[Span]:
    """One argument's secrets, which may overlap. `before` is the argument ahead of it."""
    spans = in_text(word)
    if is_name(before) and not _FLAG.fullmatch(word) and is_secret(before, word):
        spans.append(Span(0, len(word), before))
    if (setting := _SETTING.fullmatch(word)) and is_secret(setting[1], setting[2]):
        spans.append(Span(*setting.span(2), setting[1]))
    return _unmasked(spans, word)


def in_text(text: str) -> list[Span]:
    spans = [Span(*found.span(found.lastindex or 0)) for found in _SHAPES.finditer(text)]
    spans += [Span(*user.span(1)) for user in _URL_USER.finditer(text) if looks_random(user[1])]
    spans = [span for span in spans if not text.startswith("${", span.start)]
    return _unmasked([*spans, *_named(text)], text)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap joined."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return joined


def masked(text: str, spans: Iterable[Span]) -> str:
    pieces, position = [], 0
    for span in merged(spans):
        pieces += [text[position : span.start], MASK]
        position = span.end
    return "".join([*pieces, text[position:]])


def _named(text: str) -> Iterator[Span]:
    position = 0
    while key := _KEY.search(text, position):
        name, position, lead = key[1] or key[2], key.end(), text[key.start() - 1 : key.start()]
        in_connection_string = lead == ";" and key[0].endswith("=")
        value = _UP_TO_SEMICOLON.match(text, position) if in_connection_string else None
        if text.startswith("${", position) or not (value := value or _VALUE.match(text, position)):
            continue
        group = value.lastindex or 0
        if is_secret(name, value[group], in_query=lead in ("?", "&")):
            position = value.end()
            yield Span(*value.span(group), name)


def _unmasked(spans: Iterable[Span], text: str) -> list[Span]:
    return [span for span in spans if MASK not in text[span.start : span.end]]
