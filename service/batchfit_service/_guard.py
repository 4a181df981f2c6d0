"""Checks every request before any route sees it, so that no route can forget to."""

from __future__ import annotations

import ipaddress
import re
import secrets
import socket

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from batchfit._documents import MAX_BYTES
from batchfit_service._problems import problem

TOO_LARGE = f"a request body may hold {MAX_BYTES // 1024} KiB at most"
_OPEN_PATHS = ("/healthz",)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Guard:
    def __init__(self, app: ASGIApp, token: str, host: str) -> None:
        """`host` is the address that the service listens on."""
        self._app = app
        self._token = token.encode()
        self._is_exposed = host not in _LOOPBACK
        self._names = {*_LOOPBACK, host.lower()}
        if self._is_exposed:
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._is_our_host(headers.get("host", "")):
            return problem(400, "bad_host", "the Host header names another server")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_token = secrets.compare_digest(token.strip().encode(), self._token)
        if scope["path"] not in _OPEN_PATHS and not (has_token and scheme.lower() == "bearer"):
            detail = "send `Authorization: Bearer TOKEN`; the token is in the service's home folder"
            return problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BYTES:
            return problem(413, "too_large", TOO_LARGE)
        return None

    def _is_our_host(self, header: str) -> bool:
        """A foreign name that resolves to us is DNS rebinding. An address cannot be rebound."""
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", header.lower())
        name = (match[1] or match[2]) if match else ""
        try:
            return name in self._names or (self._is_exposed and bool(ipaddress.ip_address(name)))
        except ValueError:
            return False
