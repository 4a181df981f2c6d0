"""Predicts how far the batch can grow before memory or latency reaches its limit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from batchfit._search.policy import SearchPolicy


class Gauge(NamedTuple):
    """A quantity that grows with the batch, by size. Predictions aim at `target`; passing
    `hard_limit` is a real failure, so it is approached in steps."""

    readings: Mapping[int, float]
    target: float
    hard_limit: float

    def reach(self, start: int, policy: SearchPolicy) -> float:
        """The largest size that is safe to try after `start`."""
        readings, target, _ = self
        if start not in readings:
            return math.inf
        size = self._extrapolate(start, policy)
        over = min((n for n in readings if n > start and readings[n] > target), default=None)
        if over is not None:
            # Nothing between the two can fail for good, so only another miss is at stake.
            aim = target * (1 - policy.limit_resolution / 2)
            share = (aim - readings[start]) / (readings[over] - readings[start])
            share -= policy.bend_margin * share * (1 - share) * (1 - start / over)
            size = min(size, start + (over - start) * share)
        return max(start, size)

    def _extrapolate(self, start: int, policy: SearchPolicy) -> float:
        readings, target, hard_limit = self
        value, below = readings[start], sorted(size for size in readings if size < start)
        if not below:
            # One reading cannot tell fixed cost from cost per sample; at worst none is fixed.
            has_room = value < policy.near_limit_share * target
            growth = max(
                policy.far_limit_share * target / value, policy.first_limit_growth[has_room]
            )
            return max(start * growth, start + policy.first_samples * has_room)
        anchor = max((size for size in below if size <= start / policy.min_gap), default=below[0])
        rise = max(0.0, value - readings[anchor]) + policy.limit_resolution * target
        slope = rise / (start - anchor)
        room = max(0.0, hard_limit - value) / slope
        far = start * (1 + room / start) ** policy.far_limit_power * policy.far_limit_share
        near = start + policy.near_limit_share * min(room, policy.near_limit_growth * start)
        return min(max(far, near), start + (target - value) / slope + 0.25)
