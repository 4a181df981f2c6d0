"""Decides the next trial from the trials so far, so a search can be rebuilt from its record.

The phases: each variant at the smallest size; exploring; the finalists in turn; the winner's
confirmation; the baseline beside it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from batchfit._records.trial import Purpose, StopReason
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.history import PASSED
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.statistics import rate


class Plan(NamedTuple):
    """The next trial."""

    purpose: Purpose
    # Any of these will do; the best comes first.
    points: list[Point]
    # Whether the search was cut short to make time for this.
    is_hurried: bool = False


def plan(forecast: Forecast, explore: Callable[[Forecast], list[Point]]) -> Plan | StopReason:
    history, question = forecast.history, forecast.question
    if history.is_broken:
        return "converged"
    untried = [variant for variant in question.variants if not history.variants[variant].trials]
    if untried and (not forecast.ranking or forecast.affordable(forecast.leader)):
        return Plan("search", [untried[0].at(history.variants[untried[0]].floor)])
    if not forecast.ranking:
        return "converged"
    if confirmed(forecast):
        return _baseline(forecast) or "converged"
    wanted = explore(forecast) if len(history.trials) < forecast.policy.max_trials else []
    if points := [point for point in wanted if forecast.affordable(point)]:
        return Plan("finalist" if history.visits(points[0]) else "search", points)
    if finalists := _rest_of_round(forecast):
        return Plan("finalist", finalists)
    is_hurried = bool(wanted or untried)
    attempts = sum(trial.purpose == "confirm" for trial in history.trials)
    if not question.confirm or attempts == forecast.policy.max_confirmations:
        return "time_limit" if is_hurried else "converged"
    if not forecast.can_confirm(winner := _choose(forecast, forecast.ranking)):
        return "time_limit"
    return Plan("confirm", [winner], is_hurried)


def confirmed(forecast: Forecast) -> list[Point]:
    """The candidates that held up in a long run in a newly started process."""
    passed = [trial for trial in forecast.history.trials if trial.status in PASSED]
    points = [Point.of(trial) for trial in passed if trial.purpose == "confirm"]
    # The baseline's own long run, in a new probe, will do if a batch at least as large was
    # confirmed in its dtype.
    points += [
        Point.of(trial)
        for trial in passed
        if trial.purpose == "baseline"
        and any(trial.dtype == p.dtype and trial.batch_size <= p.batch_size for p in points)
    ]
    return [point for point in points if point in forecast.ranking]


def answer(forecast: Forecast) -> Point | None:
    points, history, question = confirmed(forecast), forecast.history, forecast.question
    is_contest = len(points) == 2 and OBJECTIVES[question.objective].compares_speed
    if not is_contest or not history.visits(question.baseline, "search"):
        among = [point for point in forecast.ranking if point in points or not points]
        return _choose(forecast, among) if among else None
    # The search has already weighed the two. One pair of long runs overrules it only if decisive.
    winner, rival = (history.visits(point, "confirm", "baseline")[-1] for point in points)
    lead = math.log(rate(rival.timings) / rate(winner.timings))
    return points[lead > forecast.policy.decisive_sigmas * history.noise]


def _choose(forecast: Forecast, points: list[Point]) -> Point:
    return OBJECTIVES[forecast.question.objective].choose(forecast, points)


def _baseline(forecast: Forecast) -> Plan | None:
    history, point, sizes = forecast.history, forecast.question.baseline, forecast.question.sizes
    own = history.variants[point.variant]
    is_allowed = max(sizes.low, min(2, own.floor)) <= point.batch_size <= sizes.high
    if history.visits(point, "confirm", "baseline") or not is_allowed:
        return None
    if own.trials:
        share = forecast.policy.slow_baseline_share if point.variant in history.slow_variants else 1
        fits = bool(own.working) and point.batch_size <= own.reach
        if not fits or forecast.cost(point, 3) >= forecast.remaining * share:
            return None
    return Plan("baseline", [point])


def _rest_of_round(forecast: Forecast) -> list[Point]:
    """The finalists that have run only once, in the reverse of that order, so that a steady
    drift favours none."""
    history, question, policy = forecast.history, forecast.question, forecast.policy
    if not question.confirm or not OBJECTIVES[question.objective].compares_speed:
        return []
    bar = (forecast.log_rate(forecast.leader) + forecast.tie_rate) / 2
    bar -= max(policy.finalist_margin, history.noise)
    close = [point for point in forecast.ranking if forecast.log_rate(point) >= bar]
    finalists = list(dict.fromkeys([_choose(forecast, forecast.ranking), *close]))
    cheap = policy.third_finalist_time_share * forecast.elapsed
    finalists = finalists[: policy.max_finalists]
    finalists[2:] = [point for point in finalists[2:] if forecast.cost(point, 1) < cheap]
    if len(finalists) < 2 or any(trial.purpose == "confirm" for trial in history.trials):
        return []
    latest = Point.of(history.trials[-1])
    waiting = [p for p in finalists if len(history.visits(p)) < 2 and p != latest]
    waiting.sort(key=lambda point: -history.visits(point)[0].number)
    return [point for point in waiting if forecast.affordable(point)]
