"""A probe's standard output and error, drained so that no amount of it can block or harm us."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

_KEPT_BYTES = 16 * 1024


class Output:
    """Keeps the end of it, and hands all of it to `sink`."""

    def __init__(self, sink: Callable[[str], None] | None) -> None:
        self._read_end, self.write_end = os.pipe()
        self._sink = sink
        self._tail = b""
        self._lock = threading.Lock()
        threading.Thread(target=self._drain, name="batchfit-output", daemon=True).start()

    def take(self) -> str:
        """The end of what was written since the last call."""
        with self._lock:
            tail, self._tail = self._tail, b""
        return tail.decode(errors="replace")

    def _drain(self) -> None:
        with os.fdopen(self._read_end, "rb", 0) as pipe:
            while chunk := pipe.read(65536):
                with self._lock:
                    self._tail = (self._tail + chunk)[-_KEPT_BYTES:]
                if self._sink:
                    self._sink(chunk.decode(errors="replace"))
