"""Finds the secrets in a project's files: Python, notebooks and settings."""

from __future__ import annotations

import re
from collections.abc import Iterator

from batchfit._secrets.arguments import DISTINCTIVE_LENGTH
from batchfit._secrets.finding import Span, in_text, merged
from batchfit._secrets.names import is_secret, words_of

# In a notebook, the quotes and line ends of Python are escaped.
_GAP = r"""(?:\s|\\n",\s*+"|\\[nt])*+"""
_STRING = re.compile(
    rf"{_GAP}[bfruBFRU]{{0,2}}(?:"
    r'"""(.*?)"""|'
    r"'''(.*?)'''|"
    r'\\"\\"\\"(.*?)\\"\\"\\"|\\"([^\n]*?)(?<!\\)\\"|"((?:[^"\\\n]|\\.)*+)"|'
    r"'((?:[^'\\\n]|\\.)*+)')",
    re.DOTALL,
)
# What may stand between a name and its text, as in `KEY: str = (` and `environ["KEY"] = `.
_ASSIGNED = re.compile(
    r"""(?<![\w.-])(?=([\w.-]{1,80}+)((?:\\?["']\]?)?"""
    r"(?:: *+[\w.\[\]| ]{1,60}+=|[ \t]*+[:=])(?!=)"
    r"(?:[^\n=,;#]{1,100}? or )?"
    rf"(?:{_GAP}(?:(?:\w*Secret\w*|str)?\(|\[))?))"
)
# As in `getenv("KEY", ` and `add_argument("--key", type=str, default=`.
_WITH_DEFAULT = re.compile(
    rf"""\({_GAP}\\?["']([\w.-]{{1,80}}+)\\?["'](,(?:[^()]{{0,200}}?\bdefault ?=)?)"""
)
_COMMA = re.compile(rf"{_GAP},?")
_SETTING = re.compile(
    r"(?m)^\ufeff?([ \t]*+(?:- +)?)([\w.-]{1,80}+)[ \t]*+[:=][ \t]*+((?:(?![ \t]#)[^\r\n])*+).*"
)
_RANDOM = re.compile(r"""(?<=["'])(?=[\w+/=-]*?[A-Za-z0-9]{24})[\w+/=-]{24,256}+(?=\\?["'])""")
_PUBLIC = {"revision", "commit", "hash", "checksum", "sha", "md", "id"}
_COMMENT_OR_TEXT = re.compile(r"""[#"']|^\s*[%!]""")
_CLOSED = re.compile(r""""[^"]*"|'[^']*'""")
_TYPE = re.compile(
    r"(?:str|bytes|int|bool|Optional|Union|list|dict|SecretStr|(?:torch\.)?Tensor)\b"
)
_LONGEST_CODE_LINE = 1000


def in_source(text: str, name: str) -> list[Span]:
    """In order. `name` is the file's."""
    spans = in_text(text)
    if name.endswith((".py", ".ipynb")):
        spans = [span for span in spans if not _is_expression(text, span, name.endswith(".ipynb"))]
    else:
        spans += _unquoted(text)
    spans += [*_quoted(text), *_random(text)]
    # The same secret may also stand under an innocent name.
    for value in {text[span.start : span.end] for span in spans}:
        if len(value) >= DISTINCTIVE_LENGTH:
            spans += [Span(*again.span()) for again in re.finditer(re.escape(value), text)]
    return merged(spans)


def _is_expression(text: str, span: Span, is_notebook: bool) -> bool:
    """Whether what follows a name is code, as in `token = logits.argmax()`."""
    value = text[span.start : span.end]
    start = text.rfind("\n", 0, span.start) + 1
    if not span.name or value.isdigit() or span.start - start > _LONGEST_CODE_LINE:
        return False
    ahead, triple = text[start : span.start], '"""'
    if is_notebook:
        ahead, triple = ahead.lstrip().removeprefix('"').replace('\\"', '"'), r"\"\"\""
    in_long_text = any(text.count(quotes, 0, start) % 2 for quotes in (triple, "'''"))
    if in_long_text or _COMMENT_OR_TEXT.search(_CLOSED.sub("_", ahead)):
        return False
    # `password: hunter2` is prose, as in a notebook's Markdown.
    return not re.search(r"\w *: *$", ahead) or bool(_TYPE.match(value))


def _quoted(text: str) -> Iterator[Span]:
    for key in (*_ASSIGNED.finditer(text), *_WITH_DEFAULT.finditer(text)):
        position, is_bracketed = key.end(2), key[2].endswith(("(", "["))
        while (string := _STRING.match(text, position)) and (group := string.lastindex):
            if not is_secret(key[1], string[group]):
                break
            yield Span(*string.span(group), key[1])
            comma = _COMMA.match(text, string.end())
            if not (is_bracketed and comma):
                break
            position = comma.end()


def _unquoted(text: str) -> Iterator[Span]:
    """Such a value runs to the end of its line, and on through the lines that lie deeper."""
    for setting in _SETTING.finditer(text):
        name, value = setting[2], setting[3].rstrip()
        if value.startswith(("'", '"', "{")) or not is_secret(name, value or "on the next lines"):
            continue
        if value:
            yield Span(setting.start(3), setting.start(3) + len(value), name)
        deeper = re.compile(rf"(?m)(?:\n(?:[ \t]{{{len(setting[1])}}}[ \t-]|\r?$).*)+")
        if (lines := deeper.match(text, setting.end())) and lines[0].strip():
            yield Span(*lines.span(), name)


def _random(text: str) -> Iterator[Span]:
    """A key that is passed without a name, as in `login("...")`."""
    for found in _RANDOM.finditer(text):
        digits = sum(map(str.isdigit, found[0]))
        ahead = words_of(text[max(0, found.start() - 40) : found.start()])
        if 4 <= digits < len(found[0]) and _PUBLIC.isdisjoint(ahead[-1:]):
            yield Span(*found.span())
