"""What moves a CPU's timings besides the model: its speed at the moment, and the heap's layout."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Iterator
from typing import Any

from batchfit_probe.protocol.messages import Note

_SECONDS = 0.012
# By the luck of a process's layout, glibc gives its heap back after every step or never, which can
# make the step three times as long. Forked probes share their luck, so repeats would not show it.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def allows_one_size(job: Any) -> bool:
    return bool(job) and job["limits"]["min_batch_size"] == job["limits"]["max_batch_size"]


def advise_steady_heap(job: Any, device: str) -> Iterator[Note]:
    """A rate that was measured on a steadied heap holds only for a run that steadies it too."""
    added = [f"{name}={value}" for name, value in STEADY_HEAP.items() if name not in os.environ]
    if added and allows_one_size(job) and device == "cpu" and platform.libc_ver()[0] == "glibc":
        yield Note(
            "steady_heap",
            f"Run with {' '.join(added)}, as this job did; otherwise your loop may be slower than "
            "reported.",
        )


def host_speed() -> float:
    """Rounds a second of a fixed loop. It runs in the tuner, apart from the user's threads and
    libraries. Stored reports are compared by it, so the loop must stay as it is."""
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        sum(range(1000))
        rounds += 1
    return max(rounds, 1) / elapsed
