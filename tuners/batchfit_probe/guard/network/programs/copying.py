"""Finds what a command of a storage tool, scp or rsync would change on a server."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from batchfit_probe.guard.network.gate import Destination, object_at, server_of

_BUCKET_URL = re.compile(r"(s3|gs)://")
_REMOTE_PATH = re.compile(r"[^/\s=-][^/\s=]*:|:\w")  # host:path, rsync://host, or rclone's :s3:
_COPIES = {"cp", "sync", "rsync", "copy", "copyto", "get", "put"}
_READS = re.compile(
    r"ls\w*|list.*|cat|du|stat|head|hash|\w+sum|size|about|check|tree|describe|get|info|select"
    r"|presign|sign-?url|mount|config|help|version"
)
_DELETES = {"rm", "del", "delete", "deletefile", "purge", "rb", "mv", "move", "moveto"}
_AWS_READS = re.compile(
    r"(get|batch-get|list|describe|head|select|search|assume-role|download)(-.+)?"
    r"|query|scan|wait|decrypt|login|help"
)
_SWITCH = re.compile(
    r"--(recursive|quiet|only-show-errors|delete|progress|debug|no-.+|.+=.*)|-[rRavzqP]+"
)
_SETTINGS = ("--endpoint-url", "--profile", "--region", "--exclude", "--include")


def option(words: Sequence[str], name: str) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=True):
        if word == name:
            return following
        if word.startswith(f"{name}="):
            return word.partition("=")[2]
    return None


def aws(words: Sequence[str]) -> list[Destination]:
    operands = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not word.startswith("-") and (not before.startswith("-") or _SWITCH.fullmatch(before))
    ]
    service, operation = [*operands, "help", "help"][:2]
    if service == "s3":
        return bucket_tool(words)
    if service in ("configure", "help") or _AWS_READS.fullmatch(operation):
        return []
    if bucket := option(words, "--bucket"):
        return [object_at(f"s3://{bucket}/{option(words, '--key') or ''}", _s3_endpoint(words))]
    return [server_of(_s3_endpoint(words) or f"{service}.amazonaws.com")]


def gcloud(words: Sequence[str]) -> list[Destination]:
    return bucket_tool(words) if "storage" in words else []


def bucket_tool(words: Sequence[str]) -> list[Destination]:
    urls = _changed(words, _BUCKET_URL)
    if not urls and "rm" in words and {"-I", "--read-paths-from-stdin"} & set(words):
        return [Destination("storage.googleapis.com")]
    return [object_at(url, _s3_endpoint(words) if url[0] == "s" else None) for url in urls]


def rclone(words: Sequence[str]) -> list[Destination]:
    """The name of the remote counts as the host. Settings may follow it, after a comma."""
    names = [re.split("[:,]", path.lstrip(":"))[0] for path in _changed(words, _REMOTE_PATH)]
    return [Destination(name) for name in names]


def remote_copy(words: Sequence[str]) -> list[Destination]:
    """scp and rsync."""
    if "--list-only" in words:
        return []
    if "--remove-source-files" in words:
        return [host_of(word) for word in words if _REMOTE_PATH.match(word)]
    return [host_of(path) for path in _remote_destination(words, _REMOTE_PATH)]


def host_of(path: str) -> Destination:
    """Of a URL, or of `user@host:path`."""
    return server_of(path if "://" in path else re.split(r":(?![^\[]*\])", path)[0])


def _s3_endpoint(words: Sequence[str]) -> str | None:
    variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT_URL")
    return option(words, "--endpoint-url") or next(filter(None, map(os.getenv, variables)), None)


def _changed(words: Sequence[str], remote: re.Pattern[str]) -> list[str]:
    """A command that is not known to read or to copy changes every remote path that it names."""
    paths = [word for word in words if remote.match(word)]
    before = words[: words.index(paths[0])] if paths else []
    for word in before:
        if word in _DELETES:
            break
        if word in _COPIES:
            # `gsutil acl get URL` has no destination.
            return [] if word == "get" else _remote_destination(words, remote)
        if _READS.fullmatch(word) and not (_COPIES | _DELETES) & set(before):
            return []
    return paths


def _remote_destination(words: Sequence[str], remote: re.Pattern[str]) -> list[str]:
    """The last remote path, unless a word after it is sure to be a local destination."""
    positions = [at for at, word in enumerate(words) if remote.match(word)]
    if not positions:
        return []
    rest = iter(words[positions[-1] + 1 :])
    for word in rest:
        if word == "-" or not word.startswith("-"):
            return []
        if word in _SETTINGS:
            next(rest, None)
        elif not _SWITCH.fullmatch(word):
            break  # what follows may be this option's value
    return [words[positions[-1]]]
