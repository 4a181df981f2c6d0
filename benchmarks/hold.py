"""Does `objective: largest` hold? Each answer runs in a plain script that knows no batchfit."""

from __future__ import annotations

import statistics
import sys

from harness import MIB, in_new_process, tune, verdict
from workloads import MODELS

# PyTorch itself takes about 700 MiB of each.
BUDGETS = (1150 * MIB, 1400 * MIB, 1800 * MIB)


def main() -> None:
    shares = []
    for name in sys.argv[1:] or MODELS:
        for budget in BUDGETS:
            report, seconds = tune(name, objective="largest", limits={"memory": budget})
            best = report["recommendation"]
            used, _ = in_new_process("plain.py", "peak", name, best["batch_size"], best["dtype"])
            shares.append(used["bytes"] / budget)
            print(
                f"{name:14}{budget // MIB:5} MiB: batch {best['batch_size']:6} {best['dtype']} "
                f"in {seconds:3.0f} s; reported {best['peak_memory_bytes'] / budget:4.0%}, "
                f"used {shares[-1]:4.0%} in {used['steps']} steps",
                flush=True,
            )
    most, median = max(shares), statistics.median(shares)
    verdict(
        {
            f"none of {len(shares)} exceeds its budget: at most {most:.1%}": most <= 1,
            f"the median uses at least 80%: {median:.1%}": median >= 0.8,
        }
    )


if __name__ == "__main__":
    main()
