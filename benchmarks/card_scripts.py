"""Seeded scripts with the default objective, on a stand-in that behaves like a GPU. Each answer is
applied and run to its end. No GPU is used."""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from stand_in_card.scripts import Script

from harness import verdict

# Importing takes most of the processor time that a job needs, so they start in turn.
_START_GAP_SECONDS = 8


class Result(NamedTuple):
    fits: bool
    error: float
    share: float
    false_warnings: int


def measure(seed: int, reports: Path | None) -> Result:
    script = Script.seeded(seed)
    with tempfile.TemporaryDirectory() as folder:
        report, real = script.tune_and_run(folder)
    if reports:
        (reports / f"{seed}.json").write_text(json.dumps(report))
    if not (answer := report["recommendation"]):
        print(f"{seed:3} no answer: {report['error']}", flush=True)
        return Result(False, 1, 0, 0)
    dtype = answer["dtype"].replace("as-is", "fp32")
    point = answer["batch_size"], dtype, answer["options"].get("workers", 0)
    best, false = script.best(point[0]), script.false_warnings(report)
    error = answer["samples_per_second"] / real - 1 if real else 1
    share = script.rate(*point) / script.rate(*best)
    print(
        f"{seed:3} {script.size}x{script.accumulation} to {point} (best {best}): {share:.1%} of "
        f"the best, rate {error:+.1%}, {report['elapsed_seconds']:.0f} s",
        *(f"\n    false {warning['code']}: {warning['message']}" for warning in false),
        flush=True,
    )
    return Result(real is not None, error, share, len(false))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(30))
    parser.add_argument("--at-once", type=int, default=15)
    parser.add_argument("--reports", type=Path, help="a folder to keep the reports in")
    args, jobs = parser.parse_args(), []
    with ThreadPoolExecutor(args.at_once) as pool:
        for seed in args.seeds:
            jobs.append(pool.submit(measure, seed, args.reports))
            time.sleep(_START_GAP_SECONDS)
    fits, errors, shares, false = zip(*(job.result() for job in jobs), strict=True)
    share, worst = statistics.fmean(shares), max(map(abs, errors))
    verdict(
        {
            f"none over budget: {fits.count(False)}": all(fits),
            f"rates within 10% of the run's: {min(errors):+.1%} to {max(errors):+.1%}": worst
            <= 0.1,
            f"97% of the best: {share:.1%}, at least {min(shares):.1%}": share >= 0.97,
            f"no false warning: {sum(false)}": not any(false),
        }
    )


if __name__ == "__main__":
    main()
