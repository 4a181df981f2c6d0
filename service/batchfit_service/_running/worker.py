"""A worker process: one run on one device. It needs no database."""

from __future__ import annotations

import os
import sys
import threading
import traceback

from batchfit import Report, Spec, Trial
from batchfit._process.protection.protection import Protection
from batchfit._render.progress import progress_text
from batchfit._scratch import scratch_folder
from batchfit._secrets.output import Redactor
from batchfit._tuning.guarding import run_guarded
from batchfit._tuning.runtimes import run_on_device
from batchfit_service._running.child import Parent

_LOG_EVERY_SECONDS = 2
# Kept ahead of the log's start, so that a secret is masked before its line is cut there.
_MARGIN_CHARACTERS = 16 * 1024


class _Log:
    """Sends the end of the probes' output, so that a flood of it costs the service little. It is
    masked as a whole, since a secret may arrive in pieces."""

    def __init__(self, parent: Parent, redactor: Redactor) -> None:
        self._parent = parent
        self._redactor = redactor
        self._limit: int = parent.order["log_limit"]
        self._text = self._sent = str(parent.order["log"])
        self._sending = threading.Lock()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def add(self, text: str) -> None:
        self._text = (self._text + text)[-self._limit - _MARGIN_CHARACTERS :]

    def send(self) -> None:
        with self._sending:
            if self._text != self._sent:
                self._sent = self._text
                self._parent.send(log=self._redactor.unfinished(self._sent)[-self._limit :])

    def _keep_sending(self) -> None:
        while not self._parent.has_stopped.wait(_LOG_EVERY_SECONDS):
            self.send()


def main() -> None:
    parent = Parent()
    order = parent.order
    spec = Spec.model_validate(order["spec"])
    redactor = Redactor(spec.model.argv)
    log = _Log(parent, redactor)
    # A crash of this process goes to the service's own log.
    sys.excepthook = lambda *crash: sys.stderr.write(
        redactor.text("".join(traceback.format_exception(*crash)))
    )

    def run(protection: Protection | None) -> Report:
        return run_on_device(
            spec,
            order["device"],
            seconds=order["seconds"],
            allowed=order["allowed"],
            protection=protection,
            earlier=list(map(Trial.model_validate, order["trials"])),
            on_trial=lambda trial: parent.send(trial=trial.model_dump(mode="json")),
            on_output=log.add,
            on_outlook=lambda outlook: parent.send(progress=progress_text(outlook)),
            on_waiting=lambda text: parent.send(progress=text),
            is_cancelled=parent.has_stopped.is_set,
        )

    with scratch_folder() as folder:
        if spec.root == ".":
            (empty := folder / "root").mkdir()
            spec = spec.model_copy(update={"root": str(empty)})
        report = run_guarded(spec, None, run)
    log.send()
    parent.send(report=report.model_dump(mode="json"))
    # Tidying up NumPy and Optuna would keep the next run waiting.
    os._exit(0)


if __name__ == "__main__":
    main()
