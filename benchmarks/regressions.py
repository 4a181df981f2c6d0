"""Does `batchfit check` pass an unchanged program, and catch one that takes 20% longer?

regressions.py [--rounds N] [--core N]

A round has, for a training script and for a model with its loader, four checks without a change,
one with a slower model and one with a slower loader. A busy process, which starts and stops at
random, shares the checks' one core.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import batchfit
from harness import HERE, verdict

_EXTRA = 0.2
_CASES = ("unchanged", "unchanged", "model", "unchanged", "unchanged", "loader")
_JOBS = {
    "script": {"model": "script:slowed.py"},
    "factory": {
        "model": "python:slowed.py:network",
        "dataset": {"source": "python:slowed.py:loader"},
        "mode": "infer",
    },
}
_BUSY = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 4)
    while time.monotonic() < end:
        bytes(2**22).count(1)
    time.sleep(random.uniform(0.1, 4))
"""


class Result(NamedTuple):
    is_slower: bool
    verdict: str
    holds_truth: bool
    seconds: float


def set_case(root: Path, case: str) -> None:
    shares = (_EXTRA * (case == name) for name in ("model", "loader"))
    (root / "extra.py").write_text("IN_MODEL, IN_LOADER = {}, {}\n".format(*shares))


def check(root: Path, job: str, case: str) -> Result:
    set_case(root, case)
    start = time.perf_counter()
    found = batchfit.check({**_JOBS[job], "root": str(root), "device": "cpu"}, against="HEAD")
    seconds, truth = time.perf_counter() - start, 0 if case == "unchanged" else 1 / (1 + _EXTRA) - 1
    rates = [change for change in found.changes if change.figure.endswith("per_second")]
    change = rates[-1 if case == "loader" else 0]
    low, high = change.interval
    print(
        f"{job}, {case}: {found.verdict}, {change.change:+.1%} ({low:+.1%} to {high:+.1%}), "
        f"{found.rounds} rounds in {seconds:.0f} s",
        flush=True,
    )
    return Result(case != "unchanged", found.verdict, low <= truth <= high, seconds)


def repository(root: Path) -> None:
    shutil.copy(HERE / "slowed.py", root)
    set_case(root, "unchanged")
    for words in (
        "init -q",
        "add .",
        "-c user.name=b -c user.email=b@example.com commit -qm first",
    ):
        subprocess.run(["git", *words.split()], cwd=root, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--core", type=int, default=0)
    args = parser.parse_args()
    os.sched_setaffinity(0, {args.core})
    with (
        tempfile.TemporaryDirectory() as name,
        subprocess.Popen([sys.executable, "-c", _BUSY]) as busy,
    ):
        try:
            repository(root := Path(name))
            cases = [(job, case) for _ in range(args.rounds) for case in _CASES for job in _JOBS]
            results = [check(root, *case) for case in cases]
        finally:
            busy.kill()
    same, slower = ([r.verdict for r in results if r.is_slower == own] for own in (False, True))
    false, caught, count = same.count("regressed"), slower.count("regressed"), len(results)
    undecided, held = (same + slower).count("undecided"), sum(r.holds_truth for r in results)
    print(f"the median check took {statistics.median(r.seconds for r in results):.0f} s")
    verdict(
        {
            f"at most 1 false alarm in 40: {false} of {len(same)}": 40 * false <= len(same),
            f"19 slowdowns in 20 caught: {caught} of {len(slower)}": 20 * caught
            >= 19 * len(slower),
            f"at most 1 in 10 undecided: {undecided} of {count}": 10 * undecided <= count,
            f"9 intervals in 10 hold the truth: {held} of {count}": 10 * held >= 9 * count,
        }
    )


if __name__ == "__main__":
    main()
