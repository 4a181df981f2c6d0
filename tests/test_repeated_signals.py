"""A signal that arrives while the last one is being handled must not hang the process."""

import subprocess
import sys

import pytest

# `Event.set` calls this with the event's lock held, which is the worst moment for another signal.
_SIGNALS_AGAIN = """
import signal, threading
def again(condition):
    threading.Condition.notify_all = lambda condition: None
    signal.raise_signal(signal.SIGTERM)
def signal_twice():
    threading.Condition.notify_all = again
    signal.raise_signal(signal.SIGTERM)
"""
_SERVICE = """
import uvicorn
from batchfit_service._app import _Server
server = _Server(uvicorn.Config(None))
server.stopping = event = threading.Event()
signal.signal(signal.SIGTERM, server.handle_exit)
signal_twice()
"""
_JOB = """
from batchfit._tuning.interrupts import noting_interrupts
with noting_interrupts() as event:
    signal_twice()
"""


@pytest.mark.parametrize("code", [_SERVICE, _JOB], ids=["service", "job"])
def test_a_second_signal_within_the_first_is_harmless(code):
    program = f"{_SIGNALS_AGAIN}{code}print(event.is_set())"
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"True\n"
