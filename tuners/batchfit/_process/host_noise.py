"""What moves a CPU's timings besides the model: its speed at the moment, and the heap's layout."""

from __future__ import annotations

import time
from typing import Any

_SECONDS = 0.012
# By the luck of a process's layout, glibc gives its heap back after every step or never, which can
# make the step three times as long. Forked probes share their luck, so repeats would not show it.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def allows_one_size(job: Any) -> bool:
    return bool(job) and job["limits"]["min_batch_size"] == job["limits"]["max_batch_size"]


def host_speed() -> float:
    """Rounds a second of a fixed loop. It runs in the tuner, apart from the user's threads and
    libraries. Stored reports are compared by it, so the loop must stay as it is."""
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        sum(range(1000))
        rounds += 1
    return max(rounds, 1) / elapsed
