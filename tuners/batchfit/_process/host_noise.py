"""A CPU's speed at the moment, which moves its timings besides the model."""

from __future__ import annotations

import time

_SECONDS = 0.012


def host_speed() -> float:
    """Rounds a second of a fixed loop. It runs in the tuner, apart from the user's threads and
    libraries. A resumed job compares its earlier trials by it, so the loop must stay as it is."""
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        sum(range(1000))
        rounds += 1
    return max(rounds, 1) / elapsed
