"""How sure a reported rate is. Spreads are of logarithms, so relative."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import History
from batchfit._search.statistics import counted, rate


def half_width(history: History, runs: Sequence[Trial]) -> float | None:
    """Half of the 95% interval of the log rate in `runs`, as an estimate of a long run's.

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
    general = half_width(history, long_runs)
    return math.inf if general is None else max(general, student(variance, least))


def half_width_of_mean(values: Sequence[float]) -> float:
    """The same for the geometric mean of two or more independent runs."""
    return student(statistics.variance(map(math.log, values)) / len(values), len(values) - 1)


def student(variance: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)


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
