"""How exploring differs in a script: a trial in its first start is cheap, and any other is not."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.history import PASSED, History
from batchfit._search.objectives import OBJECTIVES

# The share of the time for exploring before the run to the end.
_EXPLORING_SHARE = 0.4
# Steps that wait for their loader for this share of their time gain nothing from a larger batch.
_ALL_WAITING = 0.93
# In place, the batch grows by this factor for as long as that gains so much in log throughput.
_GROWTH, _RISE = 4, 0.3
# A smaller gain than that is looked at this often before the first start is left.
_VISITS = 3


def is_in_first_start(forecast: Forecast) -> bool:
    """The run to the end needs a start of its own, so it waits while the first one is of use."""
    trials, question = forecast.history.trials, forecast.question
    is_early = forecast.remaining > (1 - _EXPLORING_SHARE) * question.deadline
    is_running = all(trial.in_place and trial.status in PASSED for trial in trials[1:])
    return question.abilities.switches_in_place and is_running and is_early


def amended(forecast: Forecast, explore: Callable[[Forecast], list[Point]]) -> list[Point]:
    """The points that `explore` wants, as far as they hold for this bench."""
    if has_explored_in_place(forecast.history):
        return []
    wanted = explore(forecast) or _while_it_rises(forecast) or _second_opinion(forecast)
    is_for_speed = OBJECTIVES[forecast.question.objective].compares_speed
    return [p for p in wanted if not (is_for_speed and _only_waits_longer(forecast.history, p))]


def _while_it_rises(forecast: Forecast) -> list[Point]:
    """Noise raises the price of a trial, but must not end this chance before it has been used."""
    variant = forecast.leader.variant
    own = forecast.history.variants[variant]
    *_, before, top = (None, *map(variant.at, own.working))
    assert top is not None
    is_rising = before is None or forecast.log_rate(top) > forecast.log_rate(before) + _RISE
    size = forecast.question.sizes.at_most(min(_GROWTH * top.batch_size, own.reach))
    is_new = size > top.batch_size and not forecast.history.was_cut(variant.at(size))
    return [variant.at(size)] if is_rising and is_new and is_in_first_start(forecast) else []


def _second_opinion(forecast: Forecast) -> list[Point]:
    """Following a small gain costs several starts, so first the two alternate where they are."""
    history, baseline, leader = forecast.history, forecast.question.baseline, forecast.leader
    if leader == baseline or not (is_in_first_start(forecast) and history.can_answer(baseline)):
        return []
    is_clear = forecast.log_rate(leader) > forecast.log_rate(baseline) + _RISE
    due = (point for point in (baseline, leader) if len(history.visits(point)) < _VISITS)
    latest = Point.of(history.trials[-1])
    return [] if is_clear else [point for point in due if point != latest]


def has_explored_in_place(history: History) -> bool:
    """Then more sizes are not worth a start each, unless a failure has changed the picture."""
    own = [trial for trial in history.trials if not trial.resumed]
    first_start = list(itertools.takewhile(lambda trial: trial.purpose != "whole_run", own))
    is_unchanged = all(t.status in PASSED for t in own if t.purpose != "training_test")
    sizes = {trial.batch_size for trial in first_start if trial.in_place}
    has_ended = len(first_start) < len(own)
    return has_ended and is_unchanged and bool(sizes - {history.question.baseline.batch_size})


def _only_waits_longer(history: History, point: Point) -> bool:
    smaller = [t for t in history.variants[point.variant].timed if t.batch_size < point.batch_size]
    timings = max(smaller, key=lambda trial: trial.batch_size).timings if smaller else ()
    waited, seconds = sum(t.wait_seconds or 0 for t in timings), sum(t.seconds for t in timings)
    return waited > _ALL_WAITING * seconds
