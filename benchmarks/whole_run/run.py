"""Tunes each program, and runs the printed command to its end beside the original.

    python benchmarks/whole_run/run.py [NAME...] [--outside FILE] [--jobs N]

FILE lists other people's programs as JSON: `name`, `root`, `script`, `argv`, and optionally
`objective`, `memory` and `placeholders`, which are further arguments for tuning only.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from real_run import real_run

PROGRAMS = Path(__file__).with_name("programs")
# These count steps, which the default objective must not lengthen. The others go to the limit.
BY_DEFAULT = (
    "counted_steps",
    "constant_steps",
    "accumulated_steps",
    "trainer_steps",
    "keras_steps",
)
# The answer must have this share of the largest size that fits.
SHARE = 0.8


def own_programs():
    for path in sorted(PROGRAMS.glob("*.py")):
        if path.stem != "parts":
            objective = "auto" if path.stem in BY_DEFAULT else "largest"
            yield {"name": path.stem, "root": PROGRAMS, "script": path.name, "objective": objective}


def tuned(program, root, seconds):
    flags = ["--objective", program.get("objective", "auto"), "--time", seconds, "--json"]
    flags += ["--memory", program.get("memory", "2GiB"), "--", *program.get("argv", [])]
    flags += program.get("placeholders", [])
    command = [sys.executable, "-m", "batchfit_cli", "tune", program["script"], *flags]
    with tempfile.TemporaryDirectory() as home:
        own = {**os.environ, "BATCHFIT_HOME": home, "BATCHFIT_LOCKS": home}
        return json.loads(
            subprocess.run(command, cwd=root, env=own, capture_output=True, check=False).stdout
        )


def from_scratch(program, command, *more):
    """Ours run in a copy, so that they leave nothing in the checkout."""
    if program["root"] != PROGRAMS:
        return real_run(command, program["root"], *more)
    with tempfile.TemporaryDirectory() as folder:
        return real_run(
            command, shutil.copytree(program["root"], f"{folder}/root", symlinks=True), *more
        )


def measure(program, seconds):
    report = tuned(program, program["root"], seconds)
    row = {
        "name": program["name"],
        "objective": report["objective"],
        "tuning": report["elapsed_seconds"],
    }
    if not (best := report["recommendation"]):
        return row | {"error": report["error"]["message"][:200]}
    before = from_scratch(
        program, shlex.join(["python", program["script"], *program.get("argv", [])])
    )
    is_new = best["verdict"] == "use"
    after = from_scratch(program, best["command"]) if is_new else before
    budget, is_capped = (
        report["memory_budget_bytes"],
        any(w["code"] == "run_not_covered" for w in report["warnings"]),
    )
    if report["objective"] == "largest" and not is_capped and is_new:
        # The smallest size of which the answer would have too small a share must not fit.
        beyond = int(best["batch_size"] / SHARE) + 1
        larger = from_scratch(program, best["command"], "--batch-size", str(beyond))
        row["is_near_largest"] = larger.peak_bytes > budget
    estimates = (best["baseline"] or {}).get("run_seconds"), best["run_seconds"]
    return row | {
        "command": best["command"].rpartition(program["script"])[2].strip(),
        "verdict": best["verdict"],
        "bound": best["run_bound"],
        "is_capped": is_capped,
        "ran": before.is_ok and after.is_ok,
        "seconds": [before.seconds, after.seconds],
        "estimates": [
            e and e / run.seconds for e, run in zip(estimates, (before, after), strict=True)
        ],
        "of_budget": after.peak_bytes / budget,
        "reason": best["reason"],
    }


def summed_up(rows):
    answered = [row for row in rows if "error" not in row]
    estimates = [
        ratio for row in answered for ratio in row["estimates"][: 1 + (row["verdict"] == "use")]
    ]
    close = sum(abs((ratio or 0) - 1) <= 0.25 for ratio in estimates)
    limits = [row["is_near_largest"] for row in answered if "is_near_largest" in row]
    return {
        "answered": f"{len(answered)} of {len(rows)}",
        "failed to run": sum(not row["ran"] for row in answered),
        "over budget": sum(row["of_budget"] > 1 for row in answered),
        "longer": sum(row["seconds"][1] > row["seconds"][0] for row in answered),
        "estimates within 25%": f"{close} of {len(estimates)}",
        f"at least {SHARE:.0%} of the largest size": f"{sum(limits)} of {len(limits)}",
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--outside", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--time", default="150s")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    programs = [*own_programs(), *(json.loads(args.outside.read_text()) if args.outside else ())]
    chosen = [program for program in programs if not args.names or program["name"] in args.names]
    rows = []
    with ThreadPoolExecutor(args.jobs) as pool:
        for row in pool.map(lambda program: measure(program, args.time), chosen):
            rows.append(row)
            print(
                json.dumps(json.loads(json.dumps(row), parse_float=lambda x: round(float(x), 2))),
                flush=True,
            )
    print(json.dumps(summed_up(rows), indent=1))


if __name__ == "__main__":
    main()
