"""How often the 95% interval holds the true rate, in simulated jobs on a stand-in device."""

from __future__ import annotations

import math
import statistics
import sys

from harness import HERE, verdict

sys.path.insert(0, str(HERE.parent / "tests"))
from stand_in_bench import Result, StandInBench, saturating

JOBS = 300
# A step's own noise, the drift's size, and the seconds over which the drift forgets itself.
CONDITIONS = ((0.02, 0, 1), (0.015, 0.01, 2), (0.05, 0.05, 1), (0.05, 0.05, 5), (0.03, 0.1, 5))
SLOW_DRIFT = (0.05, 0.05, 60)


def coverage(noise: float, drift: float, memory: float) -> float:
    hits, widths = [], []
    for seed in range(JOBS):
        best = Result(StandInBench(noise=noise, drift=drift, drift_seconds=memory, seed=seed)).best
        low, high = best.samples_per_second_interval
        hits.append(low <= best.batch_size / saturating(best.batch_size, best.dtype) <= high)
        widths.append(math.log(high / low) / 2)
    print(
        f"noise {noise:.1%}, drift {drift:.0%} over {memory} s: "
        f"covered {statistics.fmean(hits):.1%} of {JOBS}, "
        f"median half-width {statistics.median(widths):.1%}",
        flush=True,
    )
    return statistics.fmean(hits)


def main() -> None:
    lowest = min(coverage(*condition) for condition in CONDITIONS)
    # Drift slower than the job cannot be seen from inside it; shown, but no target.
    coverage(*SLOW_DRIFT)
    # Two standard errors below 95%.
    verdict({f"coverage consistent with 95%: at least {lowest:.1%}": lowest >= 0.925})


if __name__ == "__main__":
    main()
