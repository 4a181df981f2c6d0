"""Tells the requests that only read or sign in from those that may change something."""

from __future__ import annotations

import re

from batchfit_probe.guard.network.gate import Gate
from batchfit_probe.guard.network.web.request import Request

READING_METHODS = {"GET", "HEAD", "OPTIONS", "TRACE", "CONNECT", "PROPFIND", "REPORT", "QUERY"}

_READING_OPERATION = re.compile(
    r"(Get(?!OrCreate)|BatchGet|TransactGet|List|Describe|Download|Search|Lookup|AssumeRole)"
    r"([A-Z]\w*)?|Query|Scan|Decrypt"
)
_READING_PATH = re.compile(
    r"""
      /api/.+/paths-info(/.*)?$ | /api/validate-yaml$                 # Hugging Face
    | /git-upload-pack$                                               # git fetch
    | /oauth2?/(.+/)?token$ | /v1/auth/.+/login(/[^/]+)?$ | ^(/v1)?/token$ | /login$
    | :(generateAccessToken|generateIdToken|signBlob|signJwt)$        # Google's credentials
    | /_(search|msearch|mget|count)(/scroll)?$                        # Elasticsearch
    | /v1/(chat/completions|completions|embeddings)$                  # a served model
    """,
    re.VERBOSE,
)
_OAUTH_GRANT = re.compile(r'(^|&)grant_type=|"grant_?[tT]ype"\s*:')


def is_stopped(request: Request, gate: Gate) -> bool:
    """Records the request either way. Behind a proxy, no socket shows the real host."""
    if only_reads(request):
        gate.note_host(request.server)
        return False
    return gate.stops(request.method, request.place)


def only_reads(request: Request) -> bool:
    if request.method in READING_METHODS:
        return True
    if request.method == "PUT":
        return "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
    if request.method != "POST":
        return False
    # In an object store the path is a file's name, and says nothing about the operation.
    if request.store == "s3":
        return "select" in request.query
    if request.store == "azure":
        return request.query.get("comp") in ("query", "userdelegationkey")
    if request.store == "gcs":
        methods = set(re.findall(r"^([A-Z]+) \S+ HTTP/1", request.body, re.MULTILINE))
        return request.path.startswith("/batch/") and methods == {"GET"}
    if request.path.endswith("/objects/batch"):  # git-lfs
        return bool(re.search(r'"operation"\s*:\s*"download"', request.body))
    if request.path.endswith("/graphql"):
        return '"query"' in request.body and "mutation" not in request.body
    operation = request.aws_operation or request.path.rpartition("/")[2]
    return bool(
        _READING_OPERATION.fullmatch(operation)
        or _READING_PATH.search(request.path)
        or _OAUTH_GRANT.search(request.body[:8192])
    )
