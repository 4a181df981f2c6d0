"""Runs a training at every batch size and rate of a grid, each in a fork that has its imports.

python benchmarks/training_time/grid.py PROGRAM.py > GRID.json
"""

import contextlib
import importlib
import io
import json
import math
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

SEEDS = (0, 1, 2)
MOST_SECONDS = 45
FACTORS = (32, 16, 8, 4, 2)
# Of the factor by which the batch grows.
POWERS = (0, 0.5, 1)


def flags_for(defaults, factor, power):
    """Counts of steps shrink as the batch grows, so that every setting sees the same samples."""
    values = {
        name: max(1, round(value / factor))
        for name, value in defaults.items()
        if name.endswith(("_steps", "_iters"))
    }
    values["batch_size"] = defaults["batch_size"] * factor
    values["lr"] = float(f"{defaults['lr'] * factor**power:.2g}")
    return [word for name, n in values.items() for word in (f"--{name.replace('_', '-')}", str(n))]


def train(program, argv):
    """What it printed last, and its processor time. One that takes too long has no result."""
    sys.argv[:] = [program, *argv]
    start, output = time.process_time(), io.StringIO()
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    with contextlib.redirect_stdout(output), tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            runpy.run_path(program, run_name="__main__")
        except KeyboardInterrupt:
            print(json.dumps({"loss": math.nan}))
    return json.loads(output.getvalue().splitlines()[-1]) | {"seconds": time.process_time() - start}


def imported(program):
    sys.path.insert(0, str(Path(program).resolve().parent))
    module = importlib.import_module(Path(program).stem)
    if "torch" in sys.modules:
        importlib.import_module("torch._dynamo")  # which the first optimizer would import
    return module


def runs_of(program, settings, train=train):
    """For each list of flags, a run for each seed. The settings alternate."""
    imported(program)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rounds = [
            [
                pool.apply(train, (str(Path(program).resolve()), [*flags, "--seed", str(seed)]))
                for flags in settings
            ]
            for seed in SEEDS
        ]
    return list(zip(*rounds, strict=True))


def judged(runs, own):
    """As good means worse by no more than the seeds' spread, half a point or 3% of the loss."""
    ours, theirs = ([r.get("accuracy") or -r.get("loss", math.nan) for r in s] for s in (runs, own))
    least = 0.005 if "accuracy" in own[0] else 0.03 * abs(fmean(theirs))
    return {
        "result": round(abs(fmean(ours)), 4),
        "is_as_good": fmean(ours) >= fmean(theirs) - max(least, max(theirs) - min(theirs)),
        "speedup": round(fmean(r["seconds"] for r in own) / fmean(r["seconds"] for r in runs), 2),
    }


def main(program, train=train):
    """From the largest batch down, to the first that is as good: the smaller ones are slower."""
    defaults = imported(program).DEFAULTS
    (own,) = runs_of(program, [[]], train)
    rows = [{"factor": 1, "power": 0, "flags": [], "runs": own}]
    for factor in FACTORS:
        settings = [flags_for(defaults, factor, power) for power in POWERS]
        found = zip(POWERS, settings, runs_of(program, settings, train), strict=True)
        rows += [{"factor": factor, "power": p, "flags": f, "runs": runs} for p, f, runs in found]
        if any(judged(row["runs"], own)["is_as_good"] for row in rows[1:]):
            break
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main(sys.argv[1])
