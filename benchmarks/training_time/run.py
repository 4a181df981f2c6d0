"""Tunes each training, and runs the printed command over three seeds beside the original, the
answer for throughput, Lightning's tuner and a grid.

    python benchmarks/training_time/run.py [NAME...] [--grids FOLDER] [--no-rivals]

FOLDER gets the reports and the grids. A grid is run only if it is not there.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from grid import judged, runs_of

HERE = Path(__file__).parent
# The rule was chosen on the first four.
NAMES = ("mlp_sgd", "cnn_norm_adamw", "language_model", "keras_mlp")
NAMES += ("mlp_norm_adamw", "cnn_sgd", "fine_tuning", "contrastive")


def output_of(*command, folder=HERE):
    with tempfile.TemporaryDirectory() as home:
        own = {**os.environ, "BATCHFIT_HOME": home, "BATCHFIT_LOCKS": home}
        done = subprocess.run(
            [sys.executable, *command], cwd=folder, env=own, capture_output=True, check=False
        )
    return done.stdout.decode()


def tuned(program, *flags):
    command = ("-m", "batchfit_cli", "tune", program.name, "--json", *flags)
    report = json.loads(output_of(*command, folder=program.parent))
    words = shlex.split(report["recommendation"]["command"])
    return words[words.index(program.name) + 1 :], report


def measure(name, grids, with_rivals):
    program, file = HERE / "programs" / f"{name}.py", grids / f"{name}.json"
    if not file.exists():
        file.write_text(output_of("grid.py", program))
    rows = json.loads(file.read_text())["rows"]
    flags, report = tuned(program)
    (grids / f"{name}.report.json").write_text(json.dumps(report))
    settings = {"own": [], "batchfit": flags}
    if with_rivals:
        settings["throughput"] = tuned(program, "--objective", "throughput", "--time", "60s")[0]
    if with_rivals and not name.startswith("keras"):
        settings["lightning"] = json.loads(
            output_of("lightning_tuner.py", program).splitlines()[-1]
        )
    runs = json.loads(output_of("run.py", "--train", program, json.dumps(settings)))
    is_kept = report["recommendation"]["verdict"] != "use"
    runs["batchfit"] = runs["own"] if is_kept else runs["batchfit"]
    found = {
        key: {"flags": " ".join(settings[key]), **judged(own, runs["own"])}
        for key, own in runs.items()
    }
    on_grid = (
        {"flags": " ".join(row["flags"]), **judged(row["runs"], rows[0]["runs"])} for row in rows
    )
    found["grid"] = max(
        (row for row in on_grid if row["is_as_good"]), key=lambda row: row["speedup"]
    )
    return {
        "name": name,
        "tuning": round(report["elapsed_seconds"]),
        **found,
        "reason": report["recommendation"]["reason"],
    }


def main():
    if sys.argv[1:2] == ["--train"]:
        settings = json.loads(sys.argv[3])
        print(json.dumps(dict(zip(settings, runs_of(sys.argv[2], settings.values()), strict=True))))
        return
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--grids", type=Path, default=Path(tempfile.gettempdir(), "batchfit-grids"))
    parser.add_argument("--no-rivals", action="store_true")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    args.grids.mkdir(exist_ok=True)
    rows = []
    for name in args.names:
        rows.append(measure(name, args.grids, not args.no_rivals))
        print(json.dumps(rows[-1]), flush=True)
    ours = [row["batchfit"] for row in rows]
    share = geometric_mean(row["batchfit"]["speedup"] / row["grid"]["speedup"] for row in rows)
    print(f"as good: {sum(row['is_as_good'] for row in ours)} of {len(ours)}")
    print(f"longer: {sum(row['speedup'] < 1 for row in ours)}")
    print(f"of the speed-up of the grid's best that is as good: {share:.0%}")


if __name__ == "__main__":
    main()
