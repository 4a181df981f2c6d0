"""What batchfit itself costs: timing error against a plain loop, start-up time, idle memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from batchfit_client import Client
from harness import in_new_process, tune, verdict

SIZES = {"mlp": 256, "cnn": 32, "transformer": 16}
ROUNDS = int(os.environ.get("ROUNDS", "21"))
COMMAND = str(Path(sys.executable).with_name("batchfit"))


def agreement(name: str, size: int) -> float:
    """The median ratio of reported to plain throughput, over runs that alternate."""
    limits, ratios = {"min_batch_size": size, "max_batch_size": size}, []
    for _ in range(ROUNDS):
        report, _ = tune(name, dtypes="fp32", limits=limits, baseline={"batch_size": size})
        plain, _ = in_new_process("plain.py", "rate", name, size, 2)
        ratios.append(report["recommendation"]["samples_per_second"] / plain)
    print(f"{name} at {size}:", " ".join(f"{ratio:.2f}" for ratio in ratios), flush=True)
    return statistics.median(ratios)


def help_seconds() -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([COMMAND, "--help"], capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def idle_megabytes() -> float:
    """Of the service and all its children, after it has run a job."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["BATCHFIT_HOME"] = home
        with subprocess.Popen([COMMAND, "serve", "--port", "0"], stdout=subprocess.PIPE) as service:
            try:
                service.stdout.readline()
                spec = {"model": "torchvision:squeezenet1_1", "limits": {"max_batch_size": 2}}
                with Client() as client:
                    client.recommend(spec)
                process = psutil.Process(service.pid)
                return sum(p.memory_info().rss for p in (process, *process.children(True))) / 1e6
            finally:
                service.terminate()


def main() -> None:
    seconds, megabytes = help_seconds(), idle_megabytes()
    results = {
        f"`batchfit --help` in under 0.5 s: {seconds:.2f} s": seconds < 0.5,
        f"the idle service under 200 MB: {megabytes:.0f} MB": megabytes < 200,
    }
    for name in sys.argv[1:] or SIZES:
        ratio = agreement(name, SIZES[name])
        results[f"{name} within 5% of a plain loop: {ratio:.3f}x"] = abs(ratio - 1) <= 0.05
    verdict(results)


if __name__ == "__main__":
    main()
