"""A process of ours that takes one order and answers in JSON lines. The end of its input tells it
to stop, so it also stops when we die."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from typing import Any

from batchfit._process.pinning import without_secrets

# Cancelling must free the device within two seconds; probes end with the process that owns them.
GRACE_SECONDS = 1.5
# A child sends an empty line every second, once it has imported what it needs.
SILENT_SECONDS, _STARTING_SECONDS = 20, 120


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
        """Until the process has exited. One that has frozen is killed."""
        assert self._process.stdout is not None
        output, poller, pending = self._process.stdout.fileno(), select.poll(), b""
        poller.register(output, select.POLLIN)
        patience = _STARTING_SECONDS
        with contextlib.suppress(BrokenPipeError), self._process:
            # Counted in waits, so that a pause of this process is not held against it.
            while any(poller.poll(1000) for _ in range(patience)):
                if not (chunk := os.read(output, 2**20)):
                    return
                *lines, pending = (pending + chunk).split(b"\n")
                # Ray sends values into this generator, which `yield from map` cannot take.
                for line in filter(None, lines):
                    yield json.loads(line)
                patience = SILENT_SECONDS
            self._process.kill()
            yield {"lost": f"its worker gave no sign of life for {patience} s"}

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
        for task in (self._wait, self._beat):
            threading.Thread(target=task, daemon=True).start()

    def send(self, **event: object) -> None:
        self._write(json.dumps(event))

    def _write(self, line: str) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError):
            print(line, file=self._events, flush=True)

    def _beat(self) -> None:
        while True:
            self._write("")
            time.sleep(1)

    def _wait(self) -> None:
        os.read(0, 1)
        self.has_stopped.set()
