"""Does `batchfit diff` stay quiet on an unchanged model, and catch one that takes 25% longer?

regressions.py [--rounds N] [--keep FOLDER]

Jobs of the unchanged and the slower model alternate. Each slower one is compared with the unchanged
one before and after it, and neighbouring unchanged ones with each other in both directions. So a
round gives two checks of each kind, and each job takes part in several.
"""

from __future__ import annotations

import argparse
import itertools
import time
from pathlib import Path

import batchfit
from harness import HERE, verdict

_SLOWDOWN = 0.25


def measure(extra: float) -> batchfit.Report:
    report = batchfit.tune(
        model={"source": "python:slowed.py:build", "args": {"extra": extra}},
        dataset={"inputs": [{"shape": [3, 32, 32]}], "classes": 10},
        root=str(HERE),
        mode="infer",
        device="cpu",
        dtypes="fp32",
        batch_size=16,
    )
    outcome = report.recommendation.reason if report.recommendation else report.error.message
    print(f"+{extra:.0%}, {len(report.trials)} trials, {report.elapsed_seconds:.0f} s: {outcome}")
    return report


def alarms(label: str, pairs: list[tuple[batchfit.Report, batchfit.Report]]) -> int:
    found = [batchfit.diff(*pair, max_slowdown="10%", max_memory_growth="10%") for pair in pairs]
    print(f"{label}:")
    for diff in found:
        speed = diff.changes[0]
        low, high = speed.interval
        print(f"  {speed.change:+.1%} ({low:+.1%} to {high:+.1%}), regressed: {diff.regressed}")
    return sum(diff.regressed for diff in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder for the reports")
    args, start = parser.parse_args(), time.perf_counter()
    reports = [measure(_SLOWDOWN * (index % 2)) for index in range(2 * args.rounds + 1)]
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
        for index, report in enumerate(reports):
            (args.keep / f"{index:02}.json").write_text(report.model_dump_json())
    neighbours = list(itertools.pairwise(reports[::2]))
    unchanged = [pair[::step] for pair in neighbours for step in (1, -1)]
    slowed = [
        (side, slow) for pair, slow in zip(neighbours, reports[1::2], strict=True) for side in pair
    ]
    false, caught, checks = alarms("unchanged", unchanged), alarms("slower", slowed), len(slowed)
    print(f"{len(reports)} jobs in {time.perf_counter() - start:.0f} s")
    verdict(
        {
            f"at most 1 false alarm in 20: {false} of {checks}": 20 * false <= checks,
            f"25% longer is caught 19 times in 20: {caught} of {checks}": 20 * caught
            >= 19 * checks,
        }
    )


if __name__ == "__main__":
    main()
