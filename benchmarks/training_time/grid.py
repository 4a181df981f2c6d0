"""Runs a training at every batch size and rate of a grid, each in a fork that has its imports.

python benchmarks/training_time/grid.py PROGRAM.py > GRID.json
"""

import contextlib
import importlib
import io
import itertools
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

SEEDS = (0, 1, 2)
MOST_SECONDS = 45
FACTORS = (2, 4, 8, 16, 32)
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


def main(program, train=train):
    defaults = imported(program).DEFAULTS
    cells = [(1, 0), *itertools.product(FACTORS, POWERS)]
    settings = [flags_for(defaults, *cell) for cell in cells]
    rows = [
        {"factor": factor, "power": power, "flags": flags, "runs": runs}
        for (factor, power), flags, runs in zip(
            cells, settings, runs_of(program, settings, train), strict=True
        )
    ]
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main(sys.argv[1])
