"""Lets Ctrl-C, `timeout`, a scheduler or a closed terminal end a job with what it has measured."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def noting_interrupts() -> Iterator[threading.Event]:
    """The first signal only sets the event: raised inside Optuna, it would lose the trials. A
    second Ctrl-C stops at once. A signal that the caller handles or ignores is left to them."""
    arrived, first = threading.Event(), threading.Lock()
    defaults = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
        signal.SIGHUP: signal.SIG_DFL,
    }
    is_main = threading.current_thread() is threading.main_thread()
    taken = {n: usual for n, usual in defaults.items() if is_main and signal.getsignal(n) is usual}

    def note(number: int, _frame: object) -> None:
        # `timeout` and a closing terminal send theirs twice, so those never become fatal.
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        # An event's lock is not reentrant, and the next signal may interrupt this one.
        if first.acquire(blocking=False):
            arrived.set()

    for number in taken:
        signal.signal(number, note)
    try:
        yield arrived
    finally:
        for number, usual in taken.items():
            signal.signal(number, usual)
