"""Runs a job in a spawned worker on this machine."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from batchfit._resources import Job

_GRACE_SECONDS = 5


class LocalRun:
    def __init__(self, job: Job, allowed: Sequence[Path]) -> None:
        self.is_cancelled = False
        self._process = subprocess.Popen(
            # -P keeps the service's working directory off the import path.
            [sys.executable, "-P", "-m", "batchfit_service._worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        order = {"spec": job.spec.model_dump(mode="json"), "device": job.device}
        with contextlib.suppress(BrokenPipeError):  # `events` will show that it died
            self._input.write(json.dumps(order | {"allowed": list(map(str, allowed))}).encode())
            self._input.write(b"\n")
            self._input.flush()

    def events(self) -> Iterator[dict[str, Any]]:
        """Until the worker has exited."""
        assert self._process.stdout is not None
        with contextlib.suppress(BrokenPipeError), self._process:
            for line in self._process.stdout:
                if line.endswith(b"\n"):
                    yield json.loads(line)

    def cancel(self) -> None:
        self.is_cancelled = True
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        last_resort = threading.Timer(_GRACE_SECONDS, self._process.kill)
        last_resort.daemon = True
        last_resort.start()
