"""Kills services, workers and probes at random during short real jobs, on both databases at once.

One job in ten is PyTorch's. The rest use the NumPy example backend, which starts sooner.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from batchfit import Trial
from batchfit_client import Client
from harness import HERE, verdict
from postgres import free_port, running_postgres
from running_service import serving
from support import install_numpy_backend

JOBS, KILLS = map(int, sys.argv[1:] or (200, 30))
SPEC = {
    "model": "python:tiny.py:build",
    "root": str(HERE),
    "dataset": {"inputs": 8},
    "mode": "infer",
    "device": "cpu",
    "dtypes": "fp32",
    "limits": {"max_batch_size": 4},
}
QUICK_SPEC = {"model": "dense:64", "mode": "infer", "limits": {"max_batch_size": 4}}
VICTIMS = {"worker": "worker", "probe": "launch.py"}
CANCEL_DELAYS = (1, 2, 4, 6, 10, 15, 25)


def _is_searched(trial: Trial) -> bool:
    return trial.purpose == "search" and trial.status != "interrupted"


def marked(mark: str) -> list[psutil.Process]:
    """Every living process that a service of this run started, whoever its parent is now."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("RECOVERY_MARK") == mark:
                found.append(process)
    return found


def kill_one(role: str, mark: str, chance: random.Random) -> bool:
    with contextlib.suppress(psutil.Error, IndexError):
        chance.choice([p for p in marked(mark) if VICTIMS[role] in " ".join(p.cmdline())]).kill()
        return True
    return False


def run(name: str, database: str | None) -> dict[str, bool]:
    chance, mark, kills = random.Random(0), uuid.uuid4().hex, Counter()
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        options = ("--allow-code", HERE, "--database", database or f"{home}/jobs.db")
        settings = {"port": free_port(), "RECOVERY_MARK": mark, "BATCHFIT_LOCKS": home}
        settings |= {"stderr": stack.enter_context(Path(home, "log").open("w"))}
        service = stack.enter_context(serving(Path(home), *options, **settings))
        client = stack.enter_context(Client(service.url, service.token, retries=8))
        jobs = [client.submit(QUICK_SPEC if index % 10 else SPEC) for index in range(JOBS)]
        doomed, streamed = set(chance.sample(range(JOBS - 2), KILLS)), []
        for index, job in enumerate(jobs):
            events, trials = job.events(3600), []
            if index in doomed:
                role = ("service", "worker", "probe")[kills.total() % 3]
                # Half during start-up, half once trials are stored.
                if chance.random() < 0.5:
                    time.sleep(chance.uniform(0, 2))
                else:
                    trials.append(next(event.trial for event in events if event.trial))
                if role == "service":
                    service.process.kill()
                    service = stack.enter_context(serving(Path(home), *options, **settings))
                while role != "service" and not kill_one(role, mark, chance):
                    time.sleep(0.05)
                kills[role] += 1
            streamed.append(trials + [event.trial for event in events if event.trial])
        right = sum(job.status == "succeeded" and job.recommendation.confirmed for job in jobs)
        whole = sum(
            trials == job.trials() == job.report.trials
            and [trial.number for trial in trials] == list(range(len(trials)))
            and all(trial.status in ("ok", "pruned", "interrupted") for trial in trials)
            and max(Counter(t.batch_size for t in trials if _is_searched(t)).values()) == 1
            for job, trials in zip(jobs, streamed, strict=True)
        )
        stored = len(list(client.recommendations()))
        orphans = [process for process in marked(mark) if process.pid != service.process.pid]
        lost = Path(home, "log").read_text().count(" warning ")
    print(f"{name}: killed {dict(kills)}; {lost} attempts were resumed", flush=True)
    return {
        f"{name}: {right} of {JOBS} jobs confirmed, {stored} answers stored": right
        == stored
        == JOBS,
        f"{name}: {whole} of {JOBS} with no lost, repeated or false trial": whole == JOBS,
        f"{name}: {len(orphans)} orphans": not orphans,
    }


def slowest_cancel() -> float:
    """Seconds until a job's worker and probes have ended, wherever in the job the request falls."""
    spec, mark, times = {"model": "torchvision:resnet50", "device": "cpu"}, uuid.uuid4().hex, []
    with tempfile.TemporaryDirectory() as home, serving(Path(home), RECOVERY_MARK=mark) as service:
        for delay in CANCEL_DELAYS:
            job = service.client.submit(spec)
            time.sleep(delay)
            if len(marked(mark)) < 2:
                raise RuntimeError("the job was not running")
            start = time.perf_counter()
            job.cancel()
            while len(marked(mark)) > 1:
                time.sleep(0.02)
            times.append(time.perf_counter() - start)
    print("cancels:", *(f"{seconds:.2f}" for seconds in times), flush=True)
    return max(times)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as plugins,
        running_postgres() as server,
        ThreadPoolExecutor() as pool,
    ):
        # Before the first descriptor is read, which lists the plugins once.
        os.environ["PYTHONPATH"] += os.pathsep + install_numpy_backend(plugins)
        sys.path.append(plugins)
        seconds = slowest_cancel()
        results = {f"a cancel frees the device within {seconds:.2f} s": seconds < 2}
        # The two run side by side.
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
        first, second = pool.map(run, ("SQLite", "PostgreSQL"), (None, server.new_database()))
    verdict(results | first | second)


if __name__ == "__main__":
    main()
