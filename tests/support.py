"""Helpers for tests that run real jobs."""

import functools
import subprocess
import sys
import time
from pathlib import Path

import psutil

import batchfit

MIB = 2**20
REPOSITORY = Path(__file__).resolve().parents[1]
ZOO = REPOSITORY / "tests/projects/zoo"
# Made by `make test-long`.
OLDEST_TENSORFLOW = str(REPOSITORY / ".venv-oldest/bin/python")
COMMAND = [sys.executable, "-m", "batchfit_cli"]


def descriptor(factory, args=None, limits=None, **keys):
    """A quick CPU job for one of the zoo's models."""
    return {
        "model": {"source": f"python:models.py:{factory}", "args": args or {}},
        "dataset": {"inputs": [{"shape": [8]}], "classes": 4},
        "device": "cpu",
        "dtypes": ["fp32"],
        "root": str(ZOO),
        "limits": {"max_batch_size": 4, **(limits or {})},
        **keys,
    }


def tune(factory, args=None, limits=None, **keys):
    return batchfit.tune(descriptor(factory, args, limits, **keys))


def warnings_of(report):
    return {warning.code: warning.message for warning in report.warnings}


def run_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@functools.cache
def resting_memory():
    """What a plain process holds after one tiny training step."""
    script = (
        "import psutil, torch; m = torch.nn.Linear(8, 4); o = torch.optim.AdamW(m.parameters());"
        "m(torch.rand(2, 8)).sum().backward(); o.step(); print(psutil.Process().memory_info().rss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script]))


def eventually(read, seconds=90):
    """Poll until `read` gives something true."""
    deadline = time.monotonic() + seconds
    while not (value := read()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
