"""Makes one of two Gloo ranks fail, 100 times, in seeded ways and steps."""

import collections
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from batchfit import Spec
from batchfit._process.launcher import Launcher
from batchfit._process.protection.protection import protecting
from rank_faults import FAULTS, LAUNCHER, inject

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import verdict

ROOT = Path(__file__).resolve().parents[2] / "tests/projects/ranks"
COUNT, AT_ONCE, LONGEST_SECONDS = 100, 4, 30


def run(faults):
    spec = Spec.load({"model": {"source": "script:ddp.py", "launcher": LAUNCHER}, "root": ROOT})
    job = spec.model_dump(mode="json")
    with protecting(job) as guard, Launcher("torch", job, "cpu", protection=guard) as launcher:
        return [(fault[0], *inject(launcher, *fault)) for fault in faults]


def main():
    draw, kinds = random.Random(0), itertools.islice(itertools.cycle(FAULTS), COUNT)
    faults = [(kind, draw.randrange(2), draw.choice((2, 3, 5, 20, 60))) for kind in kinds]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        parts = pool.map(run, (faults[first::AT_ONCE] for first in range(AT_ONCE)))
        results = list(itertools.chain(*parts))
    longest = collections.defaultdict(float)
    for kind, _, seconds, _ in results:
        longest[kind] = max(longest[kind], round(seconds, 1))
    print("the longest from the start to the failure, in seconds:", dict(longest))
    wrong = [(kind, found.status) for kind, found, *_ in results if found.status != FAULTS[kind]]
    left = sum(len(alive) for *_, alive in results)
    verdict(
        {
            f"each is known for what it is: {wrong or len(results)}": not wrong,
            f"no hang: {max(longest.values())} s": max(longest.values()) < LONGEST_SECONDS,
            f"no process left: {left}": not left,
        }
    )


if __name__ == "__main__":
    main()
