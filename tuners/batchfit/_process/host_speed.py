"""How fast the processor is at this moment. On a shared machine that can halve within seconds."""

from __future__ import annotations

import time

_SECONDS = 0.012


def host_speed() -> float:
    """Rounds a second of a fixed loop. It runs in the tuner, where no change to the user's code or
    libraries can slow it. Stored reports are compared by it, so the loop must stay as it is."""
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        sum(range(1000))
        rounds += 1
    return max(rounds, 1) / elapsed
