"""Plays the server for one stopped request, for the clients that write HTTP to a socket."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from typing import BinaryIO

from batchfit_probe.guard.network.discarding import discarding_socket
from batchfit_probe.guard.network.web.replies import reply_to
from batchfit_probe.guard.network.web.request import BODY_LIMIT, Request


def answering_socket(method: str, url: str) -> socket.socket:
    """The client's own code then streams the body, reports progress and parses the reply."""

    def serve(connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            stream.readline()
            headers = {}
            while line := stream.readline().strip():
                name, _, value = line.decode("latin-1").partition(":")
                headers[name.lower()] = value.strip()
            if "expect" in headers:
                connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            start, size = b"", 0
            for piece in _body(stream, headers):
                size += len(piece)
                if len(start) < BODY_LIMIT:
                    start += piece
        reply = reply_to(Request(method, url, headers, start), size)
        head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        connection.sendall(f"HTTP/1.1 {reply.status} OK\r\n{head}\r\n".encode() + reply.body)

    return discarding_socket(serve)


def _body(stream: BinaryIO, headers: dict[str, str]) -> Iterator[bytes]:
    if "chunked" not in headers.get("transfer-encoding", ""):
        yield from _pieces(stream, int(headers.get("content-length", 0)))
        return
    while size := int(stream.readline().partition(b";")[0].strip() or b"0", 16):
        yield from _pieces(stream, size)
        stream.readline()
    while stream.readline().strip():  # trailing headers
        pass


def _pieces(stream: BinaryIO, size: int) -> Iterator[bytes]:
    while size and (piece := stream.read(min(size, BODY_LIMIT))):
        size -= len(piece)
        yield piece
