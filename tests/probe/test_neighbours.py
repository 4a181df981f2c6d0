"""Whose processor time is the job's. Counted in processor seconds, so other load cannot matter."""

import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from batchfit._process import neighbours as module
from batchfit._process.host import processor_quotas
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


@pytest.mark.parametrize(("busy", "is_noticed"), [({0}, True), (set(range(2, 64)), False)])
def test_only_the_cores_that_the_job_may_use_count(monkeypatch, busy, is_noticed):
    """On a stand-in host with 64 cores, of which the job has two."""
    now = 0

    def times(percpu):
        return [SimpleNamespace(user=now * (core in busy), system=0) for core in range(64)]

    monkeypatch.setattr(module.psutil, "cpu_times", times)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(module, "processor_quotas", list)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    neighbours, now = Neighbours(), 1000
    assert bool(neighbours.processor_use()) == is_noticed
    # A rival elsewhere on the host still takes from a quota that both are under.
    monkeypatch.setattr(module, "processor_quotas", lambda: [(2, now)])
    neighbours, now = Neighbours(), 2000
    assert "50%" in neighbours.processor_use()


@pytest.mark.parametrize(("quota", "expected"), [("150000", [(1.5, 7)]), ("max", [])])
def test_a_cgroups_quota_is_read(tmp_path, quota, expected):
    (tmp_path / "cgroup").write_text("0::/job\n")
    (tmp_path / "mountinfo").write_text(f"1 1 0:1 / {tmp_path} rw - cgroup2 none rw\n")
    (tmp_path / "job").mkdir()
    (tmp_path / "job/cpu.max").write_text(f"{quota} 100000\n")
    (tmp_path / "job/cpu.stat").write_text("usage_usec 7000000\nnr_throttled 3\n")
    assert processor_quotas(tmp_path) == expected
