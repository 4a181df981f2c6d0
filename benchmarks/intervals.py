"""How often the 95% intervals hold the truth, and how often a baseline is rightly kept or left.

intervals.py            simulated jobs on a stand-in device
intervals.py real [N]   N real jobs on this CPU, beside a neighbour whose load drifts
"""

from __future__ import annotations

import math
import statistics
import subprocess
import sys

from harness import HERE, in_new_process, tune, verdict

sys.path.insert(0, str(HERE.parent / "tests"))
from stand_in_bench import Result, StandInBench, saturating

JOBS = 200
# A step's own noise, the drift's size, and the seconds over which the drift forgets itself.
CONDITIONS = ((0.02, 0, 1), (0.015, 0.01, 2), (0.05, 0.05, 1), (0.05, 0.05, 5), (0.03, 0.1, 5))
SLOW_DRIFT = (0.05, 0.05, 60)
# Computes for a share of each 20 ms that wanders between nothing and two thirds.
NEIGHBOUR = """
import math, random, time
level = 0.0
while True:
    level += -0.004 * level + random.gauss(0, 0.09)
    end = time.monotonic() + 0.02 * (busy := (1 + math.tanh(level)) / 3)
    while time.monotonic() < end: pass
    time.sleep(0.02 * (1 - busy))
"""


def _holds(interval: tuple[float, float] | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


def _median_half_width(intervals: list[tuple[float, float] | None]) -> float:
    return statistics.median(math.log(high / low) / 2 for low, high in filter(None, intervals))


def _jobs(seconds: object, today: int, noise: float, drift: float, memory: float) -> list:
    benches = (
        StandInBench(seconds, noise=noise, drift=drift, drift_seconds=memory, seed=1000 + seed)
        for seed in range(JOBS)
    )
    return [Result(bench, baseline={"batch_size": today}).best for bench in benches]


def coverage(*condition: float) -> tuple[float, float]:
    def rate(size: int) -> float:
        return size / saturating(size, "")

    found = _jobs(saturating, 16, *condition)
    rates = statistics.fmean(
        _holds(b.samples_per_second_interval, rate(b.batch_size)) for b in found
    )
    gains = statistics.fmean(
        _holds(b.speedup_interval, rate(b.batch_size) / rate(16)) for b in found
    )
    rate_width = _median_half_width([best.samples_per_second_interval for best in found])
    gain_width = _median_half_width([best.speedup_interval for best in found])
    print(
        "noise {:.1%}, drift {:.0%} over {} s:".format(*condition),
        f"rate {rates:.1%} (±{rate_width:.1%}), speedup {gains:.1%} (±{gain_width:.1%})",
        flush=True,
    )
    return rates, gains


def changed(gain: float) -> float:
    """How often batch size 24 is left, where large batches are truly this much faster."""
    found = _jobs(lambda size, _: 0.002 * (size + 24 * gain), 24, *CONDITIONS[3])
    return statistics.fmean(best.batch_size != 24 for best in found)


def simulated() -> None:
    rates, gains = map(min, zip(*(coverage(*condition) for condition in CONDITIONS), strict=True))
    # Drift slower than the job hides from a rate, but cancels in a ratio.
    gains = min(gains, coverage(*SLOW_DRIFT)[1])
    kept, found = 1 - changed(0), changed(0.15)
    verdict(
        {
            f"the rate's interval holds at least 90% of the time: {rates:.1%}": rates >= 0.9,
            f"the speedup's does too: {gains:.1%}": gains >= 0.9,
            f"on a flat curve the baseline stays 19 times in 20: {kept:.1%}": kept >= 0.95,
            f"a gain of 15% is found 9 times in 10: {found:.1%}": found >= 0.9,
        }
    )


def real(jobs: int) -> None:
    """The truth is from plain loops in new processes, which alternate with the jobs."""
    limits = {"min_batch_size": 64, "max_batch_size": 256, "multiple_of": 256}
    intervals, ratios = [], []
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as neighbour:
        try:
            for _ in range(jobs):
                report, _ = tune("mlp", dtypes="fp32", limits=limits, baseline={"batch_size": 64})
                intervals.append(report["recommendation"]["speedup_interval"])
                slow, fast = (in_new_process("plain.py", "rate", "mlp", n, 1)[0] for n in (64, 256))
                ratios.append(fast / slow)
                print(intervals[-1], f"{ratios[-1]:.2f}", flush=True)
        finally:
            neighbour.kill()
    truth = statistics.geometric_mean(ratios)
    share = statistics.fmean(_holds(interval, truth) for interval in intervals)
    print(f"true speedup {truth:.2f}, median half-width {_median_half_width(intervals):.1%}")
    verdict({f"the speedup's interval holds at least 90% of the time: {share:.1%}": share >= 0.9})


if __name__ == "__main__":
    real(int([*sys.argv, 20][2])) if sys.argv[1:] else simulated()
