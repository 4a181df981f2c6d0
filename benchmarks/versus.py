"""batchfit beside Lightning's batch size finder in its power mode, in fp32 on one core.

versus.py [--rounds N] [MODEL ...]
"""

from __future__ import annotations

import argparse
import os
import statistics
from collections.abc import Callable
from typing import NamedTuple

from harness import in_new_process, tune, verdict

MODELS = ("mlp", "cnn", "resnet18", "transformer")
SPARE = 2 * 2**30
MOST_TIME = 1.2
# batchfit's default `tolerance`, within which it prefers the smaller batch.
TOLERANCE = 0.02
RATE_SECONDS = 2


class Run(NamedTuple):
    batch_size: int
    seconds: float
    # Far below `seconds` if something else had the core.
    processor_seconds: float


def _batchfit(name: str, resting: int) -> tuple[int, float]:
    report, seconds = tune(name, dtypes=["fp32"], limits={"memory": resting + SPARE})
    assert report["recommendation"]["confirmed"]
    return report["recommendation"]["batch_size"], seconds


def _lightning(name: str, resting: int) -> tuple[int, float]:
    return in_new_process("plain.py", "lightning", name, SPARE)


def _run(tool: Callable[[str, int], tuple[int, float]], name: str, resting: int) -> Run:
    before = sum(os.times()[2:4])
    return Run(*tool(name, resting), sum(os.times()[2:4]) - before)


def _speed_ratio(name: str, ours: int, theirs: int) -> float:
    """In plain loops, each in a new process, in an order that cancels a steady drift."""
    if ours == theirs:
        return 1.0
    first, second, third, fourth = (
        in_new_process("plain.py", "processor_rate", name, size, RATE_SECONDS)[0]
        for size in (ours, theirs, theirs, ours)
    )
    return (first + fourth) / (second + third)


def compare(name: str, rounds: int) -> tuple[float, float]:
    """The medians of batchfit's wall time, and of its answer's speed, over Lightning's."""
    resting, _ = in_new_process("plain.py", "resting", name)
    times, speeds = [], []
    for number in range(rounds):
        order = (_batchfit, _lightning)[:: -1 if number % 2 else 1]
        runs = {tool: _run(tool, name, resting) for tool in order}
        ours, theirs = runs[_batchfit], runs[_lightning]
        times.append(ours.seconds / theirs.seconds)
        speeds.append(_speed_ratio(name, ours.batch_size, theirs.batch_size))
        line = "{} in {:.1f} s ({:.1f} s of the processor)"
        print(
            f"{name}: batchfit {line.format(*ours)}, Lightning {line.format(*theirs)};",
            f"{times[-1]:.2f}x the time, {speeds[-1]:.2f}x the speed",
            flush=True,
        )
    return statistics.median(times), statistics.median(speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    results = {}
    for name in args.models:
        time, speed = compare(name, args.rounds)
        results[f"{name}: within {MOST_TIME}x Lightning's time: {time:.2f}x"] = time <= MOST_TIME
        results[f"{name}: an answer as fast: {speed:.2f}x"] = speed >= 1 - TOLERANCE
    verdict(results)


if __name__ == "__main__":
    main()
