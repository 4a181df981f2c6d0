"""batchfit beside train-doctor: each one's patch is applied, and the three versions run in turn.

    python benchmarks/patched/run.py [NAME...] [--train-doctor COMMAND]

train-doctor must be installed. Both tools get their defaults.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import verdict
from scripts import ROUNDS, run_for_real

PROGRAMS = Path(__file__).with_name("programs")


def write_images(folder):
    random = np.random.default_rng(0)
    for number in range(6000):
        (own := folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(200 + 20 * (number % 2), size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((192, 192)).save(own / f"{number}.jpg")


def output_of(command, root):
    return json.loads(subprocess.run(command, cwd=root, capture_output=True, check=False).stdout)


def measure(name, folder, train_doctor):
    roots = [shutil.copytree(PROGRAMS, folder / f"{name}-{n}") for n in ("own", "theirs", "ours")]
    line = [sys.executable, f"{name}.py"]
    theirs = output_of(
        [*train_doctor, "fix", "--keep", "--no-card", "--json", "--", *line], roots[1]
    )
    proven = theirs["proven"]["ratio"]["point"] if theirs["proven"] else 1.0
    batchfit = [sys.executable, "-m", "batchfit_cli"]
    report = output_of([*batchfit, "tune", line[1], "--json"], roots[2])
    subprocess.run([*batchfit, "apply"], cwd=roots[2], capture_output=True, check=True)
    best = report["recommendation"]
    own_size = best["baseline"]["batch_size"]
    versions = [(shlex.join(line), own_size)] * 2 + [(best["command"], best["batch_size"])]
    rounds = [
        [
            run_for_real(command, "update", root)[0] * size
            for root, (command, size) in zip(roots, versions, strict=True)
        ]
        for _ in range(ROUNDS)
    ]
    gains = [statistics.median(rates[n] / rates[0] for rates in rounds) for n in (1, 2)]
    ratio = best["samples_per_second"] / statistics.median(rates[2] for rates in rounds)
    changes = ", ".join(f"{c['setting']} {c['after']}" for c in best["changes"]) or "none"
    print(
        f"| {name} | {best['bottleneck']} | {proven:.2f}x | {gains[0]:.2f}x | {gains[1]:.2f}x "
        f"| {changes} | {ratio:.2f} | {report['elapsed_seconds']:.0f} |",
        flush=True,
    )
    # Where both tools make the same change, or none, the two programs differ only by noise.
    their_change = theirs["proven"]["describe"] if theirs["proven"] else "none"
    is_as_fast = gains[1] >= proven or their_change == changes.replace("workers ", "num_workers=")
    return {
        f"{name}: at least train-doctor's proven gain": is_as_fast,
        f"{name}: the real rate is within 15% of the reported one": abs(1 / ratio - 1) <= 0.15,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=sorted(p.stem for p in PROGRAMS.glob("*.py")))
    parser.add_argument("--train-doctor", type=shlex.split, default=["train-doctor"])
    args = parser.parse_args()
    os.environ.setdefault("PYTHONPATH", "")
    columns = "script,bottleneck,its proof,train-doctor,batchfit,changes,reported over real,seconds"
    print("| " + columns.replace(",", " | ") + " |\n" + "| --- " * 8 + "|", flush=True)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BATCHFIT_HOME"] = folder
        write_images(Path(folder, "images"))
        for name in args.names:
            results |= measure(name, Path(folder), args.train_doctor)
    verdict(results)


if __name__ == "__main__":
    main()
