"""Tunes programs of two Gloo ranks, and runs each printed command to its end with its own launcher.

    python benchmarks/ranks/run.py [NAME...] [--outside FILE]

FILE lists other people's programs as JSON: `name`, `root`, `line`, and optionally `flags` for
batchfit. A line with `--shard` is also estimated under the fake process group.
"""

import argparse
import contextlib
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from harness import MIB, verdict  # noqa: E402

PROGRAMS = HERE.parents[1] / "tests/projects/ranks"
TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1"
LINES = {
    "ddp": f"{TORCHRUN} ddp.py --width 512 --samples 32768 --slow-rank 1 --late-mib 200",
    "fsdp": f"{TORCHRUN} ddp.py --shard --total --width 1024 --batch-size 64",
    "spawn": "python spawning.py --width 512 --samples 16384",
    "accelerate": "accelerate launch --config_file two_processes.yaml accelerated.py",
    "trainer": f"{TORCHRUN} trained.py --use_cpu --output_dir out --num_train_epochs 12",
}
BUDGET = 1536 * MIB
# Fewer threads than cores, and nothing beyond loopback. accelerate then takes Gloo.
VARIABLES = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "1"}
# A longer pause between two updates is validation or saving, which a reported rate leaves out.
LONGEST_STEP = 10


def tune(words, root, *flags):
    command = [sys.executable, "-m", "batchfit_cli", "tune", "--memory", str(BUDGET), "--json"]
    done = subprocess.run([*command, *flags, "--", *words], cwd=root, capture_output=True)
    report = json.loads(done.stdout or sys.exit(done.stderr.decode()))
    return report["recommendation"] or sys.exit(report["error"]["message"]), report


def launch(command, root):
    """The updates a second of each rank, and each one's peak memory with its workers."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        paths = os.pathsep.join(filter(None, (str(HERE / "meter"), os.environ.get("PYTHONPATH"))))
        variables = os.environ | {"RANK_METER": folder, "PYTHONPATH": paths}
        keys = {"cwd": root, "env": variables, "stdout": output, "stderr": output}
        process, peaks = subprocess.Popen(command, shell=True, **keys), {}
        while process.poll() is None:
            time.sleep(0.2)
            for file in Path(folder).iterdir():
                peaks[file] = max(peaks.get(file, 0), peak_of(int(file.name)))
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
        return [updates_per_second(file) for file in peaks], list(peaks.values())


def peak_of(pid):
    with contextlib.suppress(OSError, IndexError, psutil.Error):
        own = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        forks = (c for c in psutil.Process(pid).children() if c.name().startswith("pt_data"))
        return 1024 * own + sum(worker.memory_full_info().uss for worker in forks)
    return 0


def updates_per_second(file):
    steps = [b - a for a, b in itertools.pairwise(map(float, file.read_text().split()[2:]))]
    usual = statistics.median(steps)
    return 1 / statistics.fmean(step for step in steps if step < LONGEST_STEP * usual)


def measure(program):
    words = shlex.split(program["line"])
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(program["root"], Path(folder, "project"), symlinks=True)
        best, report = tune(words, root, *program.get("flags", ()))
        if best["patch"]:
            subprocess.run(["git", "apply"], input=best["patch"].encode(), cwd=root, check=True)
        rates, peaks = launch(best["command"], root)
        ratio = best["samples_per_second"] / (
            sum(rates) * best["batch_size"] * best["accumulation_steps"]
        )
        reported = [rank["peak_memory_bytes"] // MIB for rank in best["ranks"]]
        print(
            f"{program['name']:12} {best['verdict']} {best['batch_size']} {best['dtype']} "
            f"{best['options']}: rate {ratio:.2f} of the launch's; MiB {reported}, really "
            f"{[peak // MIB for peak in peaks]}; tuned in {report['elapsed_seconds']:.0f} s",
            flush=True,
        )
        estimate = estimated(best["command"], root) / max(peaks) if "--shard" in words else None
    return ratio, len(peaks) == 2 and max(peaks) <= BUDGET, estimate


def estimated(command, root):
    """The peak of the same setting, with the second rank only pretended."""
    words = shlex.split(command.replace("--nproc-per-node 2", "--nproc-per-node 1"))
    size = int(words[words.index("--batch-size") + 1]) // (2 if "--total" in words else 1)
    best, _ = tune(words, root, "--set", "world_size=2", "--set", f"limits.max_batch_size={size}")
    assert (best["estimated"], best["batch_size"]) == (True, size)
    return best["peak_memory_bytes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--outside", type=Path)
    args = parser.parse_args()
    os.environ.update(VARIABLES)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    programs = [{"name": name, "root": PROGRAMS, "line": line} for name, line in LINES.items()]
    programs += json.loads(args.outside.read_text()) if args.outside else []
    chosen = (program for program in programs if program["name"] in (args.names or program["name"]))
    ratios, fits, estimates = zip(*map(measure, chosen), strict=True)
    estimates = [round(ratio, 2) for ratio in estimates if ratio]
    verdict(
        {
            f"rates within 15%: {min(ratios):.2f} to {max(ratios):.2f}": all(
                abs(ratio - 1) <= 0.15 for ratio in ratios
            ),
            f"every rank within the budget: {sum(fits)} of {len(fits)}": all(fits),
            f"the fake group's peak within 10%: {estimates}": all(
                abs(ratio - 1) <= 0.1 for ratio in estimates
            ),
        }
    )


if __name__ == "__main__":
    main()
