"""Lets a script and the session alternate: the script on the main thread, the session beside."""

from __future__ import annotations

import gc
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts import failures

_CHECK_SECONDS = 0.25


class ScriptThread:
    """After a failure the script stays put, so none of its `except` or `finally` blocks runs."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self.has_ended = False
        self._on_end = on_end
        self._pid = os.getpid()
        self._go = threading.Semaphore(0)
        self._stops: queue.SimpleQueue[Failure | None] = queue.SimpleQueue()

    def resume(self, check: Callable[[], None] | None = None) -> None:
        """For the session: returns once the script pauses or ends. `check` may raise meanwhile."""
        if self.has_ended:
            return
        self._go.release()
        while True:
            try:
                failure = self._stops.get(timeout=check and _CHECK_SECONDS)
            except queue.Empty:
                assert check is not None
                check()
                continue
            if failure:
                raise failure
            return

    def main(self, run_script: Callable[[], None]) -> NoReturn:
        self._go.acquire()
        if failure := failures.of_running(run_script):
            self.end(failure)
        self.has_ended = True
        if os.getpid() != self._pid:
            os._exit(0)
        self._on_end()
        self.pause()
        gc.unfreeze()
        sys.exit()

    def let_exit(self) -> NoReturn:
        """For the session, once the script has ended: the process ends as Python would end it."""
        self._go.release()
        _stay()

    def pause(self) -> None:
        self._stops.put(None)
        self._go.acquire()

    def end(self, failure: Failure | None) -> NoReturn:
        if os.getpid() != self._pid:
            os._exit(1 if failure else 0)
        self._on_end()
        self._stops.put(failure)
        _stay()

    def raised(self, error: BaseException) -> None:
        if os.getpid() == self._pid and (failure := failures.lack_of_memory(error)):
            self.end(failure)

    def interrupt(self, failure: Failure) -> None:
        """For any thread: the session hears of it, wherever the script is."""
        self._stops.put(failure)


def _stay() -> NoReturn:
    while True:
        time.sleep(3600)
