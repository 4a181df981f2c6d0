"""Reads the HTTP requests that a curl or wget command would make."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from batchfit_probe.guard.network.web.request import Request

_CURL_LETTERS_WITH_VALUE = "AbcCdDeEFHKmoPQrtTuUwxXyYz"
_LONG_WITH_VALUE = re.compile(
    r"--(data.*|json|form(-string)?|upload-file|request|header|url|quote|proxy|referer|user"
    r"|oauth2-bearer|output|unix-socket|method|(post|body)-(data|file))"
)
_BODY = re.compile(r"-[dF]|--(data.*|json|form(-string)?|(post|body)-(data|file))")
_URL = re.compile(r"\w+://|(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?(/|$)")


def curl(words: Sequence[str]) -> list[Request]:
    return _requests(list(_parse(words, _CURL_LETTERS_WITH_VALUE)))


def wget(words: Sequence[str]) -> list[Request]:
    # None of its one-letter options sends data, and some have the letters of curl's that do.
    parsed = _parse(words, "OoaPUiTtwe")
    return _requests([(name, value) for name, value in parsed if len(name) != 2])


def _parse(words: Sequence[str], letters_with_value: str) -> Iterator[tuple[str, str]]:
    """Each option with its value. Other words have an empty name."""
    rest = iter(words)
    for word in rest:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            yield name, next(rest, "") if not equals and _LONG_WITH_VALUE.fullmatch(name) else value
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                if letter in letters_with_value:
                    yield f"-{letter}", word[end:] or next(rest, "")
                    break
                yield f"-{letter}", ""
        else:
            yield "", word


def _requests(options: list[tuple[str, str]]) -> list[Request]:
    def values(*names: str) -> list[str]:
        return [value for name, value in options if name in names]

    if values("--unix-socket"):
        return []
    bodies = [value for name, value in options if _BODY.fullmatch(name)]
    method = "POST" if bodies and not values("-G", "--get") else "GET"
    method = [method, *values("-X", "--request", "--method")][-1]
    if values("-T", "--upload-file", "-Q", "--quote"):
        method = "PUT"
    pairs = [header.partition(":") for header in values("-H", "--header")]
    headers = {name: value.strip() for name, _, value in pairs}
    operands = values("", "--url")
    urls = [word for word in operands if "://" in word]
    urls = urls or [f"http://{word}" for word in operands if _URL.match(word)]
    if not urls and method != "GET":
        urls = ["http://"]  # the URL is in a file of options, or is a bare name
    return [Request(method, url, headers, "&".join(bodies)) for url in urls]
