"""Predicts how far the batch can grow before memory or latency reaches its limit."""

from __future__ import annotations

import math
from collections.abc import Mapping

# From afar, stay this far inside the hard limit: a kernel with a larger workspace may take over.
_FAR_SHARE, _FAR_POWER = 0.9, 0.93
# Close by, cover this share of the remaining distance.
_NEAR_SHARE = 0.8
# Readings are coarse; as a share of the limit.
_RESOLUTION = 0.002


def reach(readings: Mapping[int, float], start: int, target: float, hard_limit: float) -> float:
    """The largest size that is safe to try after `start`, given each size's reading.

    The prediction aims at `target`. Passing `hard_limit` is a real failure, so it is approached
    in steps.
    """
    if start not in readings:
        return math.inf
    value = readings[start]
    below = sorted(size for size in readings if size < start)
    if not below:
        # One reading cannot tell fixed cost from cost per sample; at worst it is all per sample.
        return max(
            start * _FAR_SHARE * target / value, start * (2 if value < 0.8 * target else 1.3)
        )
    anchor = max((size for size in below if size <= start / 1.2), default=below[0])
    rise = max(0.0, value - readings[anchor]) + _RESOLUTION * target
    slope = min(rise / (start - anchor), value / start * 3)
    to_hard_limit = max(0.0, hard_limit - value) / slope
    # Growth may also be a little faster than linear, which tells over a long distance.
    far = start * (1 + to_hard_limit / start) ** _FAR_POWER * _FAR_SHARE
    safe = max(far, start + _NEAR_SHARE * min(to_hard_limit, 0.25 * start))
    size = min(safe, start + (target - value) / slope + 0.25)
    over = min((n for n in readings if n > start and readings[n] > target), default=None)
    if over is not None:
        share = (target - value) / (readings[over] - value)
        size = min(size, start + (over - start) * min(0.9 * share, _NEAR_SHARE))
    return max(start, size)
