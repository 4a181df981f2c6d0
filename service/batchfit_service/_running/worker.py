"""A worker process: one job from standard input, its events as JSON lines on standard output.

The end of its input cancels the job, whether the service closed it or died.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading

from pydantic import BaseModel

from batchfit import Spec
from batchfit._job import Job

_LOG_CHARACTERS = 256 * 1024


class _Events:
    def __init__(self) -> None:
        self._log = self._sent_log = ""

    def add_output(self, text: str) -> None:
        self._log = (self._log + text.replace("\0", ""))[-_LOG_CHARACTERS:]

    def send(self, kind: str, record: BaseModel) -> None:
        event: dict[str, object] = {kind: record.model_dump(mode="json")}
        if self._log != self._sent_log:
            event["log"] = self._sent_log = self._log
        print(json.dumps(event), flush=True)


def main() -> None:
    order = json.loads(sys.stdin.readline())
    spec, events, cancelled = Spec.model_validate(order["spec"]), _Events(), threading.Event()

    def wait_for_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        cancelled.set()

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="batchfit-") as empty:
        report = Job(
            spec.model_copy(update={"root": empty}) if spec.root == "." else spec,
            device=order["device"],
            allowed=order["allowed"],
            on_trial=lambda trial: events.send("trial", trial),
            on_output=events.add_output,
            is_cancelled=cancelled.is_set,
        ).run()
    events.send("report", report.model_copy(update={"spec": spec, "origin": "service"}))


if __name__ == "__main__":
    main()
