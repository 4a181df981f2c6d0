"""Whose processor time is the job's. Counted in processor seconds, so other load cannot matter."""

import contextlib
import subprocess
import sys

import pytest

from batchfit._process.neighbours import Neighbours

_WORKER = """
import sys, time
print(flush=True)
for _ in sys.stdin:
    end = time.process_time() + 1
    while time.process_time() < end: pass
    print(flush=True)
"""


@contextlib.contextmanager
def child():
    """Gives a function that makes a child process compute for one second."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _WORKER], bufsize=0, **pipes) as process:

        def compute():
            process.stdin.write(b"\n")
            process.stdout.readline()

        process.stdout.readline()
        yield compute


def test_a_child_started_during_the_job_is_part_of_it_running_or_ended():
    neighbours = Neighbours()
    with child() as compute:
        compute()
        assert neighbours.own_seconds() == pytest.approx(1, abs=0.5)
    assert neighbours.own_seconds() == pytest.approx(1, abs=0.5)


def test_a_child_that_the_caller_already_had_is_a_neighbour():
    with child() as compute:
        neighbours = Neighbours()
        compute()
        assert neighbours.own_seconds() < 0.5


def test_what_a_child_did_before_the_job_is_not_counted_when_it_ends():
    with child() as compute:
        compute()
        neighbours = Neighbours()
    assert neighbours.own_seconds() == pytest.approx(0, abs=0.5)
