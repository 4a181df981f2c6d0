"""How sure a reported rate is. Spreads are of logarithms, so relative."""

from __future__ import annotations

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import History
from batchfit._search.statistics import counted, rate


def half_width(history: History, runs: Sequence[Trial]) -> float | None:
    """Half of the 95% interval of the log rate in `runs`, as an estimate of a long run's."""
    if (seen := seen_half_width(history, runs)) is None:
        return None
    return seen * (history.question.policy.single_run_factor if len(runs) == 1 else 1)


def seen_half_width(history: History, runs: Sequence[Trial]) -> float | None:
    """The same from the spread alone, without an allowance for drift that the job did not see.

    Drift does not average out within a run, so the spread is not divided by the number of steps.
    It is pooled from the parts of these runs and from every point that was visited more than once.
    """
    visits: dict[Point, list[float]] = defaultdict(list)
    for trial in history.timed:
        visits[Point.of(trial)].append(math.log(trial.samples_per_second or rate(trial.timings)))
    between, freedom = _pooled_variance(visits.values())
    parts = [_thirds(history, run) for run in runs]
    overall, all_freedom = _pooled_variance([*visits.values(), *parts])
    if not all_freedom:
        return None
    # Slow drift hides within one run and shows only between visits; take the more cautious figure.
    cautious_freedom = max(freedom, min(all_freedom, history.question.policy.least_freedom))
    return max(student(overall, all_freedom), student(between, cautious_freedom))


def long_run_half_width(
    history: History, long_runs: Sequence[Trial], sides: list[list[float]]
) -> float:
    """The same for one of `long_runs`, whose log rates are in `sides`. With enough runs, they alone
    show how one varies."""
    variance, freedom = _pooled_variance(sides)
    if freedom >= (least := history.question.policy.least_freedom):
        return student(variance, freedom)
    general = seen_half_width(history, long_runs)
    return math.inf if general is None else max(general, student(variance, least))


def half_width_of_mean(values: Sequence[float]) -> float:
    """The same for the geometric mean of two or more independent runs."""
    return student(statistics.variance(map(math.log, values)) / len(values), len(values) - 1)


def student(variance: float, freedom: int) -> float:
    return _critical_t(freedom) * math.sqrt(variance)


@functools.cache
def _critical_t(freedom: int) -> float:
    """The t within which 95% of Student's distribution lies; scipy takes 0.15 s to import. As an
    angle, with t = tan(angle) * sqrt(freedom), its density is a power of the cosine."""
    if freedom < 1:
        return math.nan
    angles = np.linspace(0, math.pi / 2, 4001)
    density = np.cos(angles) ** (freedom - 1)
    shares = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.tan(np.interp(0.95 * shares[-1], shares, angles)) * math.sqrt(freedom)


def _thirds(history: History, trial: Trial) -> list[float]:
    blocks = counted(trial.timings, history.noise, history.question.policy)
    count, length = min(3, len(blocks)), len(blocks)
    parts = (blocks[n * length // count : (n + 1) * length // count] for n in range(count))
    return [math.log(rate(part)) for part in parts]


def _pooled_variance(groups: Iterable[list[float]]) -> tuple[float, int]:
    """The variance within groups, and its degrees of freedom."""
    repeated = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in repeated)
    total = sum(statistics.variance(group) * (len(group) - 1) for group in repeated)
    return total / max(1, freedom), freedom
