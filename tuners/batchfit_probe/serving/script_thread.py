"""Lets a script and the session alternate: the script on the main thread, the session beside."""

from __future__ import annotations

import gc
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from batchfit_probe.loops import launchers
from batchfit_probe.project.advice import for_any_code
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure

_OWN_FRAMES = re.compile(r'(?m)^  File "(.*/batchfit_probe/|<frozen ).*\n(    .*\n)*')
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
        try:
            run_script()
        except SystemExit as stop:
            if stop.code not in (None, 0):
                how = f"status {stop.code}" if isinstance(stop.code, int) else repr(stop.code)
                # Hydra and others print an error, and then exit.
                hidden = _failure_of(stop.__context__) if stop.__context__ else None
                if hidden and (hidden.status != "error" or hidden.code):
                    self.end(hidden)
                self.end(Failure("error", f"the script exited with {how}"))
        except BaseException as error:
            self.end(_failure_of(error))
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
        """A lack of memory ends the script, even if it would have caught that."""
        # Some loops catch an exception for every sample, and classifying one is slow.
        may_be_memory = isinstance(error, MemoryError | RuntimeError) or "Exhausted" in repr(
            type(error)
        )
        is_own = os.getpid() == self._pid
        if may_be_memory and is_own and (failure := classify(error)).status == "oom":
            self.end(failure)


def _stay() -> NoReturn:
    while True:
        time.sleep(3600)


def _failure_of(error: BaseException) -> Failure:
    failure = classify(error)
    failure.traceback = _OWN_FRAMES.sub("", failure.traceback or "")
    if launchers.needs_launcher(failure.message):
        message = f"the script expects a launcher. {launchers.ONE_PROCESS}"
        return Failure("error", message, "launcher", failure.traceback)
    if next_step := for_any_code(error):
        failure.message += f"\n\n{next_step}"
    return failure
