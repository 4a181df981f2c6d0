"""Helpers for tests that run real jobs."""

import functools
import multiprocessing
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

import batchfit

MIB = 2**20
REPOSITORY = Path(__file__).resolve().parents[1]
ZOO = REPOSITORY / "tests/projects/zoo"
# Made by `make test-long`.
OLDEST_TENSORFLOW = str(REPOSITORY / ".venv-oldest/bin/python")
COMMAND = [sys.executable, "-m", "batchfit_cli"]
# For a test that is not about how a job is timed.
QUICK_COMMAND = [sys.executable, str(REPOSITORY / "tests/quick_jobs.py")]
SPAWNS_WORKERS = multiprocessing.get_all_start_methods()[0] != "fork"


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


# Costs with which a stand-in job goes on for minutes.
ENDLESS = {"cpu_launch": 999, "cpu_sample": 0.01}


def stand_in(costs=None, most=4, **keys):
    """A job for the stand-in framework, which starts in an instant."""
    model = {"source": "standin:model", "args": costs or {}}
    return {"model": model, "device": "cpu", "limits": {"max_batch_size": most}, **keys}


class StepLog:
    def __init__(self, file):
        self.file = file

    def probes(self):
        return list(
            dict.fromkeys(int(line.split()[0]) for line in self.file.read_text().splitlines())
        )

    def process(self, role):
        """The running job's `probe` or `worker`."""
        probe = psutil.Process(eventually(lambda: is_running(pid := self.probes()[-1]) and pid))
        return (
            probe
            if role == "probe"
            else next(p for p in probe.parents() if "worker" in p.cmdline()[-1])
        )


def watched(folder, costs, most=65536, **keys):
    """A stand-in job as a project under `folder`, and the log of its steps."""
    (root := folder / uuid.uuid4().hex).mkdir()
    (root / "model.py").write_text("import stand_in\ndef build(**c): return stand_in.costs(**c)")
    args = {"log_file": str(folder / f"{root.name}.log")} | costs
    project = {"model": {"source": "python:model.py:build", "args": args}, "root": str(root)}
    spec = stand_in(None, most, framework="standin", dataset={"inputs": 1}, **keys) | project
    return spec, StepLog(Path(args["log_file"]))


def install_numpy_backend(folder):
    """Installs the example of docs/contributing.md into `folder`, for PYTHONPATH."""
    options = ["--quiet", "--no-build-isolation", "--no-index", "--target", folder]
    example = REPOSITORY / "examples/numpy_backend"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, example], check=True)
    return str(folder)


def need(found, name):
    """Without the program a test is skipped, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def warnings_of(report):
    return {warning.code: warning.message for warning in report.warnings}


def run_command(*arguments, command=COMMAND, **options):
    words = [*command, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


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
