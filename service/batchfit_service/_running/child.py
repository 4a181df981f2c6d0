"""A process of ours that takes one order and answers in JSON lines. The end of its input tells it
to stop, so it also stops when we die."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Generator
from typing import Any

from batchfit._process.pinning import without_secrets

# Cancelling must free the device within two seconds; probes end with the process that owns them.
GRACE_SECONDS = 1.5


class Child:
    """The parent's end. `grace` is how long it has to stop before it is killed."""

    def __init__(self, module: str, order: dict[str, Any], grace: float = GRACE_SECONDS) -> None:
        self._grace = grace
        self._process = subprocess.Popen(
            # -P keeps our working directory off its import path.
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=without_secrets(os.environ),
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        self.is_stopped = False
        with contextlib.suppress(BrokenPipeError):  # `events` will show that it died
            self._input.write(json.dumps(order).encode() + b"\n")
            self._input.flush()

    def events(self) -> Generator[dict[str, Any], None, None]:
        """Until the process has exited."""
        assert self._process.stdout is not None
        with contextlib.suppress(BrokenPipeError), self._process:
            for line in self._process.stdout:
                if line.endswith(b"\n"):
                    yield json.loads(line)

    def stop(self) -> None:
        if self.is_stopped:
            return
        self.is_stopped = True
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        last_resort = threading.Timer(self._grace, self._process.kill)
        last_resort.daemon = True
        last_resort.start()


class Parent:
    """The other end, for use in the child."""

    def __init__(self) -> None:
        self.order: dict[str, Any] = json.loads(sys.stdin.readline() or sys.exit())
        self.has_stopped = threading.Event()
        # Whatever a library prints must not land among the events.
        self._events = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._lock = threading.Lock()
        threading.Thread(target=self._wait, daemon=True).start()

    def send(self, **event: object) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError):
            print(json.dumps(event), file=self._events, flush=True)

    def _wait(self) -> None:
        os.read(0, 1)
        self.has_stopped.set()
