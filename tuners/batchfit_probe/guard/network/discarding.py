"""A file and a socket that take what a stopped upload would have sent."""

from __future__ import annotations

import contextlib
import io
import socket
import threading
from collections.abc import Callable
from typing import Any


class DiscardingFile(io.RawIOBase):
    _position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size = len(data) if isinstance(data, str) else memoryview(data).nbytes
        self._position += size
        return size

    def tell(self) -> int:
        return self._position


def _read_to_the_end(connection: socket.socket) -> None:
    while connection.recv(1 << 20):
        pass


def discarding_socket(serve: Callable[[socket.socket], None] = _read_to_the_end) -> socket.socket:
    """A socket whose other end is a thread of this process, which runs `serve`."""
    near, far = socket.socketpair()
    far.settimeout(None)

    def run() -> None:
        with far, contextlib.suppress(OSError):  # the client may hang up at any point
            serve(far)

    threading.Thread(target=run, name="batchfit-stopped-upload", daemon=True).start()
    return near
