"""How the figures changed between two sides that were timed in turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from batchfit._analysis.changes import MEMORY, Thresholds, change_of
from batchfit._records.changes import Change
from batchfit._records.trial import Timing
from batchfit._search.intervals import student
from batchfit._search.statistics import rate

# With fewer, the spread between processes is too poorly known to stop on.
LEAST_ROUNDS = 4
# A few rounds can agree by luck, so their spread is taken to be at least this.
_LEAST_SPREAD = 0.01
# Half the width of what no number of rounds averages out: one side's processes are forks of one.
_SHARED_LUCK = 0.015

_Pairs = Sequence[tuple[Timing, Timing]]


class Round(NamedTuple):
    """One process of each side. Each pair is the earlier side's, and then the later one's."""

    turns: Mapping[str, _Pairs]
    peaks: tuple[int | None, int | None]


def changes_in(rounds: Sequence[Round], thresholds: Thresholds, device: str) -> Iterator[Change]:
    """A round counts as one measurement, however many turns it had."""
    for figure in rounds[0].turns if rounds else ():
        turns = [one.turns[figure] for one in rounds]
        rates = [(rate([a for a, _ in pairs]), rate([b for _, b in pairs])) for pairs in turns]
        within = statistics.fmean(map(_variance_of_mean, turns))
        yield _change(figure, device, rates, within, thresholds)
    if peaks := [(then, now) for _, (then, now) in rounds if then and now]:
        yield _change(MEMORY, device, peaks, 0, thresholds)


def _change(
    figure: str,
    device: str,
    pairs: Sequence[tuple[float, float]],
    least_variance: float,
    thresholds: Thresholds,
) -> Change:
    before, after = map(statistics.geometric_mean, zip(*pairs, strict=True))
    half_width = None
    if (count := len(pairs)) > 1:
        between = statistics.variance(math.log(now / then) for then, now in pairs)
        variance = max(between, least_variance, _LEAST_SPREAD**2)
        half_width = math.hypot(student(variance / count, count - 1), _SHARED_LUCK)
    return change_of(figure, device, before, after, half_width, thresholds)


def _variance_of_mean(pairs: _Pairs) -> float:
    logs = [math.log(rate([now]) / rate([then])) for then, now in pairs]
    return statistics.variance(logs) / len(logs) if len(logs) > 1 else 0.0
