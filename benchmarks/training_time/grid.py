"""Runs a training at every batch size and rate of a grid, each in a fork that has its imports.

python benchmarks/training_time/grid.py PROGRAM.py > GRID.json
"""

import contextlib
import importlib
import io
import json
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

SEEDS = (0, 1, 2)
FACTORS = (1, 2, 4, 8, 16, 32)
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
    """What it printed last, and its processor time."""
    sys.argv[:] = [program, *argv]
    start = time.process_time()
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.chdir(folder)
        runpy.run_path(program, run_name="__main__")
    return json.loads(output.getvalue().splitlines()[-1]) | {"seconds": time.process_time() - start}


def main(program, train=train):
    program = Path(program).resolve()
    sys.path.insert(0, str(program.parent))
    start = time.process_time()
    defaults = importlib.import_module(program.stem).DEFAULTS
    if "torch" in sys.modules:
        importlib.import_module("torch._dynamo")  # which the first optimizer would import
    imports, rows = time.process_time() - start, []
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for factor in FACTORS:
            for power in POWERS[: 1 if factor == 1 else None]:
                flags = flags_for(defaults, factor, power)
                runs = [
                    pool.apply(train, (str(program), [*flags, "--seed", str(n)])) for n in SEEDS
                ]
                rows.append({"factor": factor, "power": power, "flags": flags, "runs": runs})
    print(json.dumps({"import_seconds": imports, "rows": rows}))


if __name__ == "__main__":
    main(sys.argv[1])
