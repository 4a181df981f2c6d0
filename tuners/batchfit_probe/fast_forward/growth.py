"""Whether the memory that a loop holds keeps rising."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

# With fewer readings, a rise cannot be told from the first steps' own allocations.
LEAST_READINGS = 6
_RISING_SHARE = 0.75


def may_rise(held: Sequence[int], by: float) -> bool:
    """Whether these few readings leave room for more than `by` bytes an iteration."""
    return len(held) > 1 and held[-1] - held[0] > by * (len(held) - 1)


def steady_rise(held: Sequence[int], in_bursts: bool) -> float:
    """Bytes an iteration, or 0. Batches differ in size, so each third counts with its least."""
    if len(held) < LEAST_READINGS:
        return 0.0
    rises = sum(after > before for before, after in itertools.pairwise(held))
    if not in_bursts and rises < _RISING_SHARE * (len(held) - 1):
        return 0.0
    third = len(held) // 3
    early, middle, late = (min(held[-n * third :][:third]) for n in (3, 2, 1))
    # A cache that is filling up slows down.
    return (late - middle) / third if late - middle > max(0, middle - early) / 2 else 0.0
