"""Whole jobs, through the real probe, on a stand-in that behaves like a GPU. No GPU is used."""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from stand_in_card.truth import Workload

from harness import verdict

# Starting is all the processor time that a job needs, so they start in turn.
_START_GAP_SECONDS = 4


def tune(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return Workload.seeded(seed).tune(folder)


def judge(seed: int, report: dict[str, Any]) -> dict[str, Any]:
    workload, answer = Workload.seeded(seed), report["recommendation"]
    found = {"false": workload.false_warnings(report), "seconds": report["elapsed_seconds"]}
    if not answer:
        print(f"{seed:3} no answer: {report['error']}")
        return found | {"memory": 0, "share": 0, "in_time": False, "error": 1}
    point, best = (answer["batch_size"], answer["dtype"]), workload.best()
    found |= {
        "memory": workload.memory(*point) / workload.budget,
        "share": workload.rate(*point) / workload.rate(*best),
        "in_time": answer["confirmed"] and found["seconds"] <= workload.seconds,
        "error": answer["samples_per_second"] / (workload.rate(*point) or 1) - 1,
    }
    print(
        f"{seed:3} {workload.mode} {point[0]:5} {point[1]:9} (best {best[0]:5} {best[1]:9}) "
        f"{found['share']:6.1%} of the best, {found['memory']:4.0%} of the budget, "
        f"{found['seconds']:3.0f} of {workload.seconds} s{'' if found['in_time'] else ', LATE'}"
    )
    for warning in found["false"]:
        print(f"    false {warning['code']}: {warning['message']}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--reports", type=Path, help="a file to keep the reports in")
    args = parser.parse_args()
    seeds, jobs = range(args.first_seed, args.first_seed + args.count), []
    with ThreadPoolExecutor(args.count) as pool:
        for seed in seeds:
            jobs.append(pool.submit(tune, seed))
            time.sleep(_START_GAP_SECONDS)
    reports = {seed: job.result() for seed, job in zip(seeds, jobs, strict=True)}
    if args.reports:
        args.reports.write_text(json.dumps(reports))
    results = [judge(seed, report) for seed, report in reports.items()]
    column = {key: [result[key] for result in results] for key in results[0]}
    most, false = max(column["memory"]), sum(map(len, column["false"]))
    in_time, share = statistics.fmean(column["in_time"]), statistics.fmean(column["share"])
    errors = sorted(column["error"])
    print(f"median time {statistics.median(column['seconds']):.0f} s")
    print(f"reported rate against the sustained one: {errors[0]:+.1%} to {errors[-1]:+.1%}")
    verdict(
        {
            f"none over budget: at most {most:.1%} of it": most <= 1,
            f"95% confirmed in time: {in_time:.1%}": in_time >= 0.95,
            f"no false warning: {false}": not false,
            f"97% of the best throughput: {share:.1%}, at least {min(column['share']):.1%}": (
                share >= 0.97
            ),
        }
    )


if __name__ == "__main__":
    main()
