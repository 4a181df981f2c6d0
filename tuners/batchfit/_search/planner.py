"""Decides the next trial from the trials so far, so a search can be rebuilt from its record.

The phases: each dtype at the smallest size; exploring; the finalists in turn; the winner's
confirmation; the baseline beside it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from batchfit._records.trial import Purpose, StopReason
from batchfit._search.bench import Point
from batchfit._search.forecast import Outlook
from batchfit._search.history import PASSED, point_of
from batchfit._search.statistics import rate

Explorer = Callable[[Outlook], list[Point]]

_MAX_TRIALS = 120
_MAX_CONFIRMATIONS = 5
_DECISIVE_SIGMAS = 3
# The third runs only if it takes this share of the job's time or less.
_MAX_FINALISTS, _CHEAP = 3, 0.1
# Points this close to the leader, in log throughput, may owe their place to drift.
_FINALIST_MARGIN = 0.04


class Plan(NamedTuple):
    purpose: Purpose
    # Any of these will do; the best comes first.
    points: list[Point]
    # Whether the search was cut short to make time for this.
    is_hurried: bool = False


def plan(outlook: Outlook, explore: Explorer) -> Plan | StopReason:
    history, question = outlook.history, outlook.question
    if history.is_broken:
        return "converged"
    for dtype in question.dtypes:
        if not history.tracks[dtype].trials:
            opening = Point(history.tracks[dtype].floor, dtype)
            if not outlook.ranking or outlook.affordable(outlook.ranking[0]):
                return Plan("search", [opening])
    if not outlook.ranking:
        return "converged"
    if confirmed(outlook):
        return _baseline(outlook) or "converged"
    wanted = explore(outlook) if len(history.trials) < _MAX_TRIALS else []
    if points := [point for point in wanted if outlook.affordable(point)]:
        return Plan("finalist" if history.visits(points[0]) else "search", points)
    if finalists := _rest_of_round(outlook):
        return Plan("finalist", finalists)
    is_hurried = bool(wanted) or any(not history.tracks[d].trials for d in question.dtypes)
    attempts = sum(trial.purpose == "confirm" for trial in history.trials)
    if not question.confirm or attempts == _MAX_CONFIRMATIONS:
        return "time_limit" if is_hurried else "converged"
    winner = outlook.choose()
    assert winner is not None
    if not outlook.can_confirm(winner):
        return "time_limit"
    return Plan("confirm", [winner], is_hurried)


def confirmed(outlook: Outlook) -> list[Point]:
    """The candidates that held up in a long run in a newly started process."""
    passed = [trial for trial in outlook.history.trials if trial.status in PASSED]
    points = [point_of(trial) for trial in passed if trial.purpose == "confirm"]
    # The baseline's own long run, in a new probe, will do if a batch at least as large was
    # confirmed in its dtype.
    points += [
        point_of(trial)
        for trial in passed
        if trial.purpose == "baseline"
        and any(trial.dtype == p.dtype and trial.batch_size <= p.batch_size for p in points)
    ]
    return [point for point in points if point in outlook.ranking]


def answer(outlook: Outlook) -> Point | None:
    points, history = confirmed(outlook), outlook.history
    baseline = outlook.question.baseline
    is_contest = len(points) == 2 and outlook.question.spec.objective == "throughput"
    if not is_contest or not history.visits(baseline, "search"):
        return outlook.choose(points or None)
    # The search has already weighed the two. One pair of long runs overrules it only if decisive.
    winner, rival = (history.visits(point, "confirm", "baseline")[-1] for point in points)
    lead = math.log(rate(rival.timings) / rate(winner.timings))
    return baseline if lead > _DECISIVE_SIGMAS * history.noise else points[0]


def _baseline(outlook: Outlook) -> Plan | None:
    baseline = outlook.question.baseline
    if outlook.history.visits(baseline, "confirm", "baseline") or not _can_run(outlook, baseline):
        return None
    return Plan("baseline", [baseline])


def _can_run(outlook: Outlook, point: Point) -> bool:
    history, sizes = outlook.history, outlook.question.sizes
    track = history.tracks[point.dtype]
    if not max(sizes.low, min(2, track.floor)) <= point.batch_size <= sizes.high:
        return False
    if not track.trials:
        return True
    is_slow = point.dtype in history.slow_dtypes
    fits = bool(track.working) and point.batch_size <= track.reach
    return fits and outlook.cost(point, 3) < outlook.remaining * (0.1 if is_slow else 1)


def _rest_of_round(outlook: Outlook) -> list[Point]:
    """The finalists that have run only once, in the reverse of that order, so that a steady
    drift favours none."""
    history, question = outlook.history, outlook.question
    if not question.confirm or question.spec.objective != "throughput":
        return []
    bar = outlook.belief(outlook.ranking[0])[0] - max(_FINALIST_MARGIN, history.noise)
    bar += math.log1p(-question.spec.tolerance) / 2
    close = [point for point in outlook.ranking if outlook.belief(point)[0] >= bar]
    finalists = list(dict.fromkeys(filter(None, [outlook.choose(), *close])))[:_MAX_FINALISTS]
    finalists[2:] = [p for p in finalists[2:] if outlook.cost(p, 1) < _CHEAP * outlook.elapsed]
    if len(finalists) < 2 or any(trial.purpose == "confirm" for trial in history.trials):
        return []
    latest = point_of(history.trials[-1])
    waiting = [p for p in finalists if len(history.visits(p)) < 2 and p != latest]
    waiting.sort(key=lambda point: -history.visits(point)[0].number)
    return [point for point in waiting if outlook.affordable(point)]
