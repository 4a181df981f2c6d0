"""A worker process: one run on one device. It needs no database."""

from __future__ import annotations

import os
import tempfile
import threading

from batchfit import Spec, Trial
from batchfit._tuning.runtimes import run_on_device
from batchfit_service._running.child import Parent

_LOG_EVERY_SECONDS = 2


class _Log:
    """Sends the end of the probes' output, so that a flood of it costs the service little."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._text = self._sent = str(parent.order["log"])
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def add(self, text: str) -> None:
        self._text = (self._text + text)[-self._parent.order["log_limit"] :]

    def send(self) -> None:
        if self._text != self._sent:
            self._sent = self._text
            self._parent.send(log=self._sent)

    def _keep_sending(self) -> None:
        while not self._parent.has_stopped.wait(_LOG_EVERY_SECONDS):
            self.send()


def main() -> None:
    parent = Parent()
    order, log = parent.order, _Log(parent)
    spec = Spec.model_validate(order["spec"])
    with tempfile.TemporaryDirectory(prefix="batchfit-") as empty:
        report = run_on_device(
            spec.model_copy(update={"root": empty}) if spec.root == "." else spec,
            order["device"],
            seconds=order["seconds"],
            allowed=order["allowed"],
            earlier=list(map(Trial.model_validate, order["trials"])),
            on_trial=lambda trial: parent.send(trial=trial.model_dump(mode="json")),
            on_output=log.add,
            is_cancelled=parent.has_stopped.is_set,
        )
    log.send()
    parent.send(report=report.model_dump(mode="json"))
    # Tidying up NumPy and Optuna would keep the next run waiting.
    os._exit(0)


if __name__ == "__main__":
    main()
