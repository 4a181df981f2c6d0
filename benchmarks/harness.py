"""What the CPU benchmarks share."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 2**20


def in_new_process(script: str, *args: object) -> tuple[Any, float]:
    """Run a script of this folder; returns the JSON on its last line, and its wall time."""
    start = time.perf_counter()
    command = [sys.executable, str(HERE / script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - start


def tune(name: str, **keys: object) -> tuple[dict[str, Any], float]:
    """Run `batchfit tune` on a workload as a user would; returns the report and the wall time."""
    spec = {
        "model": {"source": "python:workloads.py:make_model", "args": {"name": name}},
        "dataset": {"batch": "python:workloads.py:make_batch", "args": {"name": name}},
        "device": "cpu",
        "root": str(HERE),
        **keys,
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.json")
        file.write_text(json.dumps(spec))
        command = [sys.executable, "-m", "batchfit_cli", "tune", str(file), "--json"]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"tuning {name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout), time.perf_counter() - start


def verdict(results: dict[str, bool]) -> None:
    for target, is_met in results.items():
        print(f"{'met   ' if is_met else 'MISSED'}  {target}")
    sys.exit(not all(results.values()))
