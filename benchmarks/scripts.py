"""Tunes scripts in several styles, then runs the printed command and a sweep for real.

Four are examples from published source archives, unchanged. They and their packages are fetched
into the folder given by --outside, and read generated images. The last release is asked the same
question just before: the fastest batch size, with precision and workers left alone.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import shlex
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from harness import HERE, MIB, verdict

OWN = HERE.parent / "tests/projects/scripts"
ARCHIVES = {"opacus": "1.6.0", "pytorch_ignite": "0.5.5", "schedulefree": "1.4.1"}
BUDGET = 2048 * MIB
ROUNDS = 3
RELEASE = "760dd5f"
PACKAGES = ("tuners", "service", "client", "cli")
SAME_QUESTION = ("--dtypes", "as-is", "--set", "model.settings.workers=as-is")


class Case(NamedTuple):
    """`step` is what the real run counts: see script_meter/sitecustomize.py."""

    file: str
    argv: str
    sweep: tuple[int, ...]
    step: str = "update"


CASES = {
    "mnist": Case("schedulefree-1.4.1/examples/mnist/main.py", "", (16, 64, 256)),
    "private": Case("opacus-1.6.0/examples/mnist.py", "--device cpu", (32, 128, 512)),
    "engine": Case("pytorch_ignite-0.5.5/examples/mnist/mnist.py", "", (32, 128, 512)),
    "gan": Case(
        "pytorch_ignite-0.5.5/examples/gan/dcgan.py",
        "--dataset folder --dataroot images --g-filters 8 --d-filters 8 "
        "--workers 1 --output-dir out",
        (16, 64, 128),
    ),
    "language": Case(
        "language.py", "batch={batch_size} accumulate={accumulation_steps}", (8, 16, 32)
    ),
    "trainer": Case("hub_trainer.py", "--output_dir out --use_cpu", (32, 128, 256)),
    "lightning": Case("lit.py", "", (256, 1024, 2048)),
    "keras": Case("keras_fit.py", "--samples 200000", (128, 512, 1024), "keras"),
    "inference": Case("embed.py", "", (4, 16, 128), "forward"),
}


def fetch(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    for name, version in ARCHIVES.items():
        if not (folder / f"{name}-{version}").is_dir():
            source = ["--no-binary", name.replace("_", "-"), "--dest", str(folder)]
            subprocess.run(
                [*pip, "download", "--no-deps", *source, f"{name}=={version}"], check=True
            )
            subprocess.run(["tar", "-xzf", f"{name}-{version}.tar.gz"], cwd=folder, check=True)
    if not (folder / "packages").is_dir():
        pinned = [f"{name}=={version}" for name, version in ARCHIVES.items()]
        target = ["--target", str(folder / "packages")]
        subprocess.run([*pip, "install", "--no-deps", *target, *pinned], check=True)


def write_digits(folder: Path) -> None:
    """Noise, in the files and sizes of MNIST."""
    (raw := folder / "MNIST/raw").mkdir(parents=True)
    random = np.random.default_rng(0)
    for name, count in (("train", 60_000), ("t10k", 1000)):
        images, labels = random.bytes(count * 784), random.integers(10, size=count, dtype=np.uint8)
        header = struct.pack(">4i", 2051, count, 28, 28)
        (raw / f"{name}-images-idx3-ubyte").write_bytes(header + images)
        header = struct.pack(">2i", 2049, count)
        (raw / f"{name}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())


def write_images(folder: Path) -> None:
    (folder / "noise").mkdir(parents=True)
    random = np.random.default_rng(0)
    for number in range(4096):
        pixels = random.integers(256, size=(64, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"noise/{number}.jpg")


def unpack_release(folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", RELEASE, *PACKAGES], cwd=HERE.parent)
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)


def tune(case: Case, root: Path, source: Path, *flags: str) -> tuple[dict[str, Any], float]:
    """With the batchfit in `source`."""
    path = os.pathsep.join([*(str(source / name) for name in PACKAGES), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-m", "batchfit_cli", "tune", Path(case.file).name, "--json"]
    command += ["--objective", "throughput"]
    command += ["--device", "cpu", "--memory", str(BUDGET), *flags, "--", *shlex.split(case.argv)]
    start = time.perf_counter()
    variables = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        command, cwd=root, env=variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"tuning {case.file} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout), time.perf_counter() - start


def run_for_real(command: str, step: str, root: Path) -> tuple[float, int]:
    """Steps a second and the peak, by a meter that shares no code with batchfit."""
    with tempfile.NamedTemporaryFile() as result:
        path = f"{HERE / 'script_meter'}{os.pathsep}{os.environ['PYTHONPATH']}"
        variables = os.environ | {"PYTHONPATH": path, "METER": f"{step}:{result.name}"}
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=root,
            env=variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        errors = process.communicate()[1]
        shutil.rmtree(root / "out", ignore_errors=True)  # one script insists on an empty folder
        if process.returncode != -signal.SIGKILL:
            raise RuntimeError(f"{command} ended early:\n{errors.decode()[-3000:]}")
        rate, peak = json.load(result)
    return rate, peak


def at_size(case: Case, report: dict[str, Any], size: int) -> str:
    """The printed command, with another batch size."""
    best, flag = report["recommendation"], report["workload"]["batch_flag"]
    if "{batch_size}" not in case.argv:
        return f"{best['command']} {flag} {size}"
    steps = best["batch_size"] * best["accumulation_steps"] // size
    return f"{best['command']} {case.argv.format(batch_size=size, accumulation_steps=steps)}"


def sweep(case: Case, report: dict[str, Any], root: Path) -> tuple[dict[int, float], int]:
    """Each size's median rate over rounds that alternate, and the answer's highest peak."""
    best = report["recommendation"]
    answer, peak = best["batch_size"], 0
    commands = {answer: best["command"]}
    commands |= {size: at_size(case, report, size) for size in case.sweep if size != answer}
    rates: dict[int, list[float]] = {size: [] for size in commands}
    for _ in range(ROUNDS):
        for size, command in commands.items():
            steps, used = run_for_real(command, case.step, root)
            is_kept = "{accumulation_steps}" in case.argv
            rates[size].append(steps * (answer * best["accumulation_steps"] if is_kept else size))
            peak = max(peak, used if size == answer else 0)
        # A size that is far behind cannot be the best, and costs as much as one that can.
        bar = 0.7 * max(map(statistics.median, rates.values()))
        commands = {s: c for s, c in commands.items() if s == answer or max(rates[s]) > bar}
    return {size: statistics.median(runs) for size, runs in rates.items()}, peak


def measure(name: str, root: Path, seconds: str, times: list[list[float]]) -> dict[str, bool]:
    """Adds to `times` what the job took, and what the release's took."""
    case = CASES[name]
    before = sorted(root.rglob("*"))
    limits = "--time", seconds, "--max-batch-size", str(max(case.sweep))
    took_before = tune(case, root, root.parent / "release", *limits)[1]
    report, took = tune(case, root, HERE.parent, *limits, *SAME_QUESTION)
    times.append([took, took_before])
    is_unchanged = sorted(root.rglob("*")) == before
    best = report["recommendation"]
    answer = best["batch_size"]
    rates, peak = sweep(case, report, root)
    error, share = (
        best["samples_per_second"] / rates[answer] - 1,
        rates[answer] / max(rates.values()),
    )
    print(
        f"| {name} | `{report['workload']['batch_flag']}` | {answer} | {best['speedup'] or 0:.2f}x "
        f"| {best['samples_per_second']:,.0f} | {rates[answer]:,.0f} | {error:+.0%} "
        f"| {best['peak_memory_bytes'] / MIB:.0f} | {peak / MIB:.0f} | {share:.0%} | {took:.0f} "
        f"| {took / took_before:.2f} |",
        flush=True,
    )
    return {
        "the reported rate is within 10% of the real run's": abs(error) <= 0.1,
        "the real run's peak is within the budget": peak <= BUDGET,
        "the answer reaches 95% of the sweep's best": share >= 0.95,
        "it is tuned and confirmed in under two minutes": took < 120 and best["confirmed"],
        "it takes half of the last release's time": took <= took_before / 2,
        "tuning leaves no file behind": is_unchanged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(tempfile.gettempdir(), "batchfit-outside-scripts")
    parser.add_argument("--outside", type=Path, default=default)
    parser.add_argument("--time", default="75s", help="limits.time of each job")
    parser.add_argument("names", nargs="*", default=list(CASES))
    args = parser.parse_args()
    args.outside.mkdir(parents=True, exist_ok=True)
    fetch(outside := args.outside.resolve())
    paths = (os.environ.get("PYTHONPATH"), str(outside / "packages"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    columns = "script,flag,answer,gain,reported/s,real/s,error,MiB,real MiB,of the best,seconds"
    columns += ",of the release's"
    print("| " + columns.replace(",", " | ") + " |\n" + "| --- " * 12 + "|", flush=True)
    missed: dict[str, list[str]] = {}
    times: list[list[float]] = []
    with tempfile.TemporaryDirectory() as folder:
        unpack_release(Path(folder, "release"))
        write_digits(Path(folder, "data"))
        write_images(Path(folder, "images"))
        Path(folder, "mnist").symlink_to("data")
        for name in args.names:
            (root := Path(folder, f"{name}-project")).mkdir()
            (root / "MNIST").symlink_to("../data/MNIST")
            (root / "images").symlink_to("../images")
            shutil.copy((outside if "/" in CASES[name].file else OWN) / CASES[name].file, root)
            try:
                results = measure(name, root, args.time, times) | {"it runs": True}
            except RuntimeError as error:
                print(error, flush=True)
                results = {"it runs": False}
            for target, is_met in results.items():
                missed.setdefault(target, []).extend([] if is_met else [name])
    print("in all {:.0f} s, against the release's {:.0f} s".format(*np.sum(times, axis=0)))
    verdict({f"{t} {', '.join(names)}".strip(): not names for t, names in missed.items()})


if __name__ == "__main__":
    main()
