"""Probes as processes: how they start, and that they end."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

import batchfit
from batchfit._process import host as _host
from batchfit._process import launcher, watchdog
from batchfit._process.probe import POLL_SECONDS
from batchfit_probe.protocol.messages import Failure
from support import COMMAND, MIB, descriptor, eventually, is_running, stand_in, tune

pytestmark = pytest.mark.as_shipped


def test_every_process_ends_when_the_tuner_is_killed(tmp_path):
    log, job = tmp_path / "steps", tmp_path / "job.json"
    job.write_text(json.dumps(descriptor("Stuck", {"log_file": str(log)})))
    with subprocess.Popen([*COMMAND, "tune", job]) as tuner:
        try:
            probe = int(eventually(lambda: log.exists() and log.read_text()).split()[0])
            family = [child.pid for child in psutil.Process(tuner.pid).children(recursive=True)]
        finally:
            tuner.kill()
    assert probe in family
    eventually(lambda: not any(map(is_running, family)), seconds=20)


@pytest.mark.long
def test_a_job_runs_without_forking_as_on_macos_and_leaves_no_process(monkeypatch):
    monkeypatch.setattr(launcher, "CAN_FORK", False)
    before = set(psutil.Process().children(recursive=True))
    assert tune("Plain", limits={"max_batch_size": 2}).recommendation.confirmed
    assert set(psutil.Process().children(recursive=True)) <= before


def test_the_time_limit_ends_even_a_stuck_first_step():
    report = tune("Stuck", limits={"time": "3s"})
    assert (report.status, report.error.code) == ("failed", "time_limit")


def test_the_probe_imports_nothing_beyond_the_standard_library_before_its_framework():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); import batchfit_probe.serving.server"
    done = subprocess.run([sys.executable, "-S", "-I", "-c", script, launcher._SCRIPT], check=False)
    assert done.returncode == 0


def test_a_probe_is_stopped_before_the_host_runs_dry(monkeypatch):
    dog = watchdog.Watchdog(os.getpid())
    dog.check()
    monkeypatch.setattr(watchdog, "available_memory", lambda: 20 * MIB)
    with pytest.raises(Failure, match="host had 20 MiB"):
        eventually(dog.check, seconds=5)


def test_what_workers_held_in_one_trial_is_not_counted_in_the_next():
    worker = "held = b'x' * 2**27; print(); input(); del held; print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-uc", worker]
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        dog = watchdog.Watchdog(os.getpid())
        for process in (first, second):
            process.stdout.readline()
        dog.read_workers()
        before = dog.workers_peak
        for process in (first, second):
            process.stdin.write(b"\n")
            process.stdout.readline()
        dog.begin_trial()
        dog.read_workers(in_passing=True)
        first.kill()
        second.kill()
    assert dog.workers_peak < before - 200 * MIB


def test_no_poll_is_skipped_near_the_hosts_limit(monkeypatch):
    monkeypatch.setattr(watchdog, "available_memory", lambda: 500 * MIB)
    dog = watchdog.Watchdog(os.getpid())
    dog.check()
    monkeypatch.setattr(watchdog, "available_memory", lambda: 20 * MIB)
    time.sleep(POLL_SECONDS)
    with pytest.raises(Failure, match="host had 20 MiB"):
        dog.check()


@pytest.mark.parametrize(
    ("kind", "group", "files"),
    [
        ("cgroup2 none rw", "0::/pod/job", ("memory.max", "memory.current", "inactive_file")),
        (
            "cgroup none rw,memory",
            "4:memory:/pod/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_limit_on_a_parent_cgroup_bounds_free_memory(tmp_path, kind, group, files):
    limit, usage, reclaimable = files
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 / {tmp_path} rw - {kind}\n")
    (tmp_path / "pod/job").mkdir(parents=True)
    (tmp_path / "pod/job" / limit).write_text("max")
    (tmp_path / "pod" / limit).write_text(str(100 * MIB))
    (tmp_path / "pod" / usage).write_text(str(70 * MIB))
    (tmp_path / "pod/memory.stat").write_text(f"anon 1\n{reclaimable} {10 * MIB}\n")
    assert _host.available_memory(tmp_path) == 40 * MIB


def test_an_executors_memory_limit_is_left_free(monkeypatch, tmp_path):
    host = SimpleNamespace(total=1000 * MIB, available=600 * MIB)
    monkeypatch.setattr(_host.psutil, "virtual_memory", lambda: host)
    monkeypatch.setenv(_host.MEMORY_SHARE, "0.95")
    assert _host.available_memory(tmp_path) == 550 * MIB


def test_a_device_that_no_fork_can_use_is_opened_in_a_fresh_process(monkeypatch):
    monkeypatch.setenv("STAND_IN_STARTS_ON_IMPORT", "1")
    report = batchfit.tune(stand_in(most=1))
    assert (report.error, report.recommendation.confirmed) == (None, True)
