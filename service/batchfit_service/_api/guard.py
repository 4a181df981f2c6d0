"""Checks every request before any route sees it, so that no route can forget to."""

from __future__ import annotations

import ipaddress
import re
import socket
import time
from collections.abc import Sequence

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchfit_service._api import sign_in
from batchfit_service._api.credentials import Credentials, Role, claim_of, same
from batchfit_service._api.problems import problem
from batchfit_service._metrics import Metrics
from batchfit_service._storage.sign_outs import SignOuts

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_METHODS = ("GET", "HEAD", "POST", "DELETE")
# Requests with a body that change nothing.
_QUESTIONS = ("/api/v1/recommendations/lookup", "/sign-out")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache, private",
}


class Guard:
    """The middleware that checks the host, the origin and the credential."""

    def __init__(
        self,
        app: ASGIApp,
        credentials: Credentials,
        host: str,
        allowed_hosts: Sequence[str],
        metrics: Metrics,
        sign_outs: SignOuts,
    ) -> None:
        """`host` is the address that the service listens on."""
        self._app = app
        self._credentials = credentials
        self._metrics = metrics
        self._sign_outs = sign_outs
        self._is_exposed = host not in _LOOPBACK
        names = set(map(_host_name, allowed_hosts)) - {""}
        # A proxy on another port than 443 is named with it.
        self._proxies = names | {name.strip().lower() for name in allowed_hosts if name.strip()}
        self._names = {*_LOOPBACK, host.lower(), *names}
        if self._is_exposed:
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route = getattr(scope.get("route"), "path", "other")
                timer = self._metrics.requests.labels(method, route, message["status"])
                timer.observe(time.perf_counter() - started)
            await send(message)

        return await (await self._answer(Request(scope, receive)) or self._app)(
            scope, receive, respond
        )

    async def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        path = request.scope["path"]
        if not self._is_our_host(_host_name(request.headers.get("host", ""))):
            detail = "the Host header names another server; behind a proxy, use --allowed-host"
            return problem(400, "bad_host", detail)
        if path == "/healthz":
            return None
        if path == "/" and sign_in.is_attempt(request):
            if request.method == "POST" and not self._is_our_origin(request):
                return problem(403, "bad_origin", "the request came from another site's page")
            is_signed_in = await self._role_of_cookie(request) is not None
            return await sign_in.attempt(request, self._credentials, is_signed_in)
        if refusal := await self._authorise(
            request, request.method not in ("GET", "HEAD") and path not in _QUESTIONS
        ):
            return refusal
        if "\0" in path or b"%00" in request.scope["query_string"]:
            return problem(422, "invalid_request", "the address holds a NUL character; remove it")
        return None

    async def _role_of_cookie(self, request: Request) -> Role | None:
        cookie = request.cookies.get(sign_in.cookie_name(request), "")
        if (role := self._credentials.role_of_cookie(cookie)) is None:
            return None
        is_signed_out = await run_in_threadpool(self._sign_outs.holds, claim_of(cookie)[0])
        return None if is_signed_out else role

    async def _authorise(self, request: Request, changes_state: bool) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        cookie = request.cookies.get(sign_in.cookie_name(request), "")
        if scheme:
            role = self._credentials.role_of_token(token) if scheme.lower() == "bearer" else None
        elif role := await self._role_of_cookie(request):
            if ("origin" in request.headers or changes_state) and not self._is_our_origin(request):
                return problem(403, "bad_origin", "the request came from another site's page")
            secret = self._credentials.secret_for(role, cookie)
            if changes_state and not same(request.headers.get("x-batchfit-secret", ""), secret):
                return problem(403, "sign_in_again", "this browser may only read; sign in again")
        if role is None:
            if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
                return sign_in.page()
            detail = "send `Authorization: Bearer TOKEN`; the token is in the service's home folder"
            return problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        if changes_state and role == "viewer":
            return problem(403, "read_only", "the viewer's token may only read; use the full token")
        request.state.role, request.state.cookie = role, None if scheme else cookie
        return None

    def _is_our_host(self, name: str) -> bool:
        """A foreign name that resolves to us is DNS rebinding. An address cannot be rebound."""
        try:
            return name in self._names or (self._is_exposed and bool(ipaddress.ip_address(name)))
        except ValueError:
            return False

    def _is_our_origin(self, request: Request) -> bool:
        """Its port counts too. A proxy that rewrites Host is known by its allowed name."""
        scheme, _, place = request.headers.get("origin", "").lower().partition("://")
        return place == request.headers["host"].lower() or (
            scheme == "https" and place in self._proxies
        )


def _host_name(header: str) -> str:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", header.strip().lower())
    return (match[1] or match[2]) if match else ""
