"""Hooks into the HTTP clients. requests, botocore and the cloud SDKs are built on these."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from batchfit_probe.guard.network.gate import Destination, Gate
from batchfit_probe.guard.network.web.answering import answering_socket
from batchfit_probe.guard.network.web.reads import READING_METHODS, is_stopped
from batchfit_probe.guard.network.web.replies import STOPPED_HEADER, reply_to
from batchfit_probe.guard.network.web.request import Request
from batchfit_probe.hooks import after_import, wrap


def guard_http_clients(gate: Gate) -> None:
    after_import("http.client", functools.partial(_guard_http_client, gate))
    after_import("urllib3.connection", lambda module: _keep_request(module.HTTPConnection))
    after_import("requests.models", lambda module: wrap(module.Response, "json", _json))
    after_import("aiohttp", functools.partial(_guard_aiohttp, gate))
    for name in ("httpx", "httpx2"):
        after_import(name, functools.partial(_guard_httpx, gate))


def _keep_request(connection_type: type) -> None:
    """Every request passes through `putrequest`, which is not told the headers and the body."""

    def request(
        original: Any,
        own: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **keys: Any,
    ) -> Any:
        own._batchfit_request = (headers or {}, body)
        return original(own, method, url, body, {} if headers is None else headers, *args, **keys)

    wrap(connection_type, "request", request)
    wrap(connection_type, "request_chunked", request)


def _guard_http_client(gate: Gate, client: Any) -> None:
    def putrequest(original: Any, own: Any, method: str, url: str, *args: Any, **keys: Any) -> None:
        original(own, method, url, *args, **keys)  # sends nothing yet
        headers, body = vars(own).pop("_batchfit_request", ({}, None))
        if _uses_unix_socket(own):
            return
        if not url.startswith(("http://", "https://")):  # a proxy is given the whole URL
            tunnel = own._tunnel_host and (own._tunnel_host, own._tunnel_port)
            host, port = tunnel or (own.host, own.port)
            scheme = "https" if own.default_port == client.HTTPS_PORT else "http"
            url = (
                f"{scheme}://{Destination(host.strip('[]'), port).address}/{url.removeprefix('/')}"
            )
        if is_stopped(Request(method, url, headers, body), gate):
            if own.sock is not None:
                own.sock.close()
            # The reply closes this connection, so the next request opens a real one.
            own.sock = answering_socket(method, url)

    _keep_request(client.HTTPConnection)
    wrap(client.HTTPConnection, "putrequest", putrequest)


def _uses_unix_socket(connection: Any) -> bool:
    """Only a class with a `connect` of its own can, and only connecting shows whether it does."""
    if type(connection).connect.__module__ in ("http.client", "urllib3.connection"):
        return False
    if connection.sock is None:
        connection.connect()
    return getattr(getattr(connection.sock, "family", None), "name", None) == "AF_UNIX"


def _guard_httpx(gate: Gate, httpx: Any) -> None:
    """Only the transports that use the network: test clients and mocks have their own."""

    def stopped(transport: Any, sent: Any) -> Request | None:
        if transport._pool._uds:
            return None
        body = getattr(sent, "_content", None) if sent.method not in READING_METHODS else None
        request = Request(sent.method, str(sent.url), sent.headers, body)
        return request if is_stopped(request, gate) else None

    def response(request: Request, size: int) -> Any:
        status, headers, body = reply_to(request, size)
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    def handle(original: Any, transport: Any, sent: Any) -> Any:
        if (request := stopped(transport, sent)) is None:
            return original(transport, sent)
        return response(request, sum(map(len, sent.stream)))

    async def handle_async(original: Any, transport: Any, sent: Any) -> Any:
        if (request := stopped(transport, sent)) is None:
            return await original(transport, sent)
        return response(request, sum([len(piece) async for piece in sent.stream]))

    wrap(httpx.HTTPTransport, "handle_request", handle)
    wrap(httpx.AsyncHTTPTransport, "handle_async_request", handle_async)
    wrap(httpx.Response, "json", _json)


def _guard_aiohttp(gate: Gate, aiohttp: Any) -> None:
    async def connect(original: Any, connector: Any, sent: Any, *args: Any, **keys: Any) -> Any:
        url = str(sent.url)
        body = getattr(sent.body, "_value", sent.body)
        if not is_stopped(Request(sent.method, url, sent.headers, body), gate):
            return await original(connector, sent, *args, **keys)
        loop, socket = connector._loop, answering_socket(sent.method, url)
        _, protocol = await loop.create_connection(connector._factory, sock=socket)
        return aiohttp.connector.Connection(connector, sent.connection_key, protocol, loop)

    async def json(original: Any, response: Any, *args: Any, **keys: Any) -> Any:
        return _explained(await original(response, *args, **keys), response)

    wrap(aiohttp.TCPConnector, "connect", connect)
    wrap(aiohttp.ClientResponse, "json", json)


class _MadeUpReply(dict[str, Any]):
    """A script that needs more from the reply than we can make up is told why it is missing."""

    remedy = ""

    def __missing__(self, key: object) -> NoReturn:
        raise KeyError(f"the reply has no {key!r}, as the request was not sent. {self.remedy}")


def _json(original: Any, response: Any, *args: Any, **keys: Any) -> Any:
    return _explained(original(response, *args, **keys), response)


def _explained(content: Any, response: Any) -> Any:
    if isinstance(content, dict) and STOPPED_HEADER in response.headers:
        content = _MadeUpReply(content)
        content.remedy = response.headers[STOPPED_HEADER]
    return content
