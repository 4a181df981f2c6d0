"""Finds work that comes every few steps from the steps' times, whether or not a hook can see it."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from batchfit_probe.loops.counting import FEW_UPDATES

# A step is slow from this many times the usual one. Two slow steps make a period only from the
# second factor on; otherwise it takes three.
_SLOW, _VERY_SLOW = 1.5, 3.0
# Less than this share of all the time is not worth longer blocks.
_LEAST_SHARE = 0.03


def period_of(seconds: Sequence[float]) -> int:
    """After how many steps the slow ones come back; 1 if they keep no rhythm."""
    if len(seconds) < 4:
        return 1
    usual = statistics.quantiles(seconds, n=4)[0]
    found = 1
    for period in range(2, min(FEW_UPDATES, len(seconds) - 1) + 1):
        # A second rhythm, such as every 16 steps beside every 4, stands out from the first.
        if period % found == 0 and any(
            _stands_out(seconds, phase, period, usual) for phase in range(period)
        ):
            found = period
    return found


def _stands_out(seconds: Sequence[float], phase: int, period: int, usual: float) -> bool:
    if len(own := seconds[phase::period]) < 2:
        return False
    least = min(own)
    if least < usual * (_SLOW if len(own) > 2 else _VERY_SLOW):
        return False
    others = (value for index, value in enumerate(seconds) if index % period != phase)
    as_slow = sum(value * _SLOW > least for value in others)
    matters = (least - usual) * len(own) > _LEAST_SHARE * sum(seconds)
    return matters and 2 * as_slow < len(own)
