"""Which option to try next. Each is tried once, from the best setting so far, so the curves do
not multiply: a winner takes its rival's place, and exploring then settles its batch size."""

from __future__ import annotations

import math
from collections.abc import Iterator

from batchfit._records.trial import Tried
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.history import NO_ROOM, History, lacks_memory
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.option_tests import OptionTest
from batchfit._search.plan import Plan
from batchfit_probe.options import OPTIONS


def next_option_run(forecast: Forecast, is_settled: bool) -> Plan | None:
    """`is_settled` says whether exploring has nothing more to do."""
    history, question = forecast.history, forecast.question
    if not question.options:
        return None
    follows_option = history.trials[-1].purpose == "option"
    if (
        follows_option
        and history.option_tests
        and (option_run := _going_on(forecast, history.option_tests[-1]))
    ):
        return option_run
    used = 1 - forecast.remaining / question.deadline
    is_late = used > forecast.policy.option_start_share and not history.option_tests
    for name, point, rival in _untried(forecast):
        if history.was_cut(point) or not _has_time(forecast, point, rival):
            continue
        # Where a wrong size would cost most, it is settled first.
        can_follow = follows_option and not any(c.is_for_memory for c in history.option_tests[-1:])
        is_quick = not (OPTIONS[name].compiles or OPTIONS[name].saves_memory)
        # While the steps wait for their loader, sizes and dtypes cannot be told apart.
        is_starved = OPTIONS[name].feeds and _waiting(history, rival) > forecast.policy.starved
        is_due = is_settled or is_late or is_starved or (can_follow and is_quick)
        return _try(name, point, rival) if is_due else None
    return None


def waiting(forecast: Forecast) -> list[Point]:
    """What would be tried, given the time."""
    return [point for _, point, _ in _untried(forecast)]


def rescue(history: History) -> Plan | None:
    """Where no plain variant fits at all, each starts again with an option that saves memory."""
    question = history.question
    if any(history.variants[variant].working for variant in question.variants):
        return None
    for name in (name for name in question.option_values if OPTIONS[name].saves_memory):
        for variant in question.variants:
            own = history.variants[variant]
            point = variant.with_option(name, True).at(own.floor)
            is_full = any(
                t.batch_size == own.floor and lacks_memory(t, question) for t in own.failures
            )
            if is_full and not history.visits(point) and not history.was_cut(point):
                return _try(name, point, variant.at(own.floor))
    return None


def is_memory_bound(forecast: Forecast, point: Point) -> bool:
    """Whether memory keeps the batch from growing much beyond the point's."""
    sizes, own = forecast.question.sizes, forecast.history.variants[point.variant]
    wanted = sizes.at_most(forecast.policy.memory_bound_factor * point.batch_size)
    wanted = max(wanted, sizes.above(point.batch_size))
    return wanted > own.working[-1] and own.runs_out_by(wanted)


def _try(name: str, point: Point, rival: Point) -> Plan:
    tried = Tried(name=name, batch_size=rival.batch_size, options=dict(rival.options))
    return Plan("option", [point], tried=tried)


def _going_on(forecast: Forecast, test: OptionTest) -> Plan | None:
    """The test's next run. The option goes first, so one that fails costs no other."""
    history, point, rival = forecast.history, test.point, test.rival
    latest, name = history.trials[-1], test.tried.name
    if latest.status == "interrupted" or not history.can_answer(rival):
        return None
    if test.has_failed:
        # It may need a little more memory than the rival, and win at a smaller size.
        smaller = point.variant.at(forecast.question.sizes.at_most(point.batch_size / 2))
        may_shrink = OBJECTIVES[forecast.question.objective].compares_speed
        may_shrink &= point.batch_size == rival.batch_size
        fits = smaller.batch_size >= history.variants[rival.variant].floor
        is_worth = latest.status in NO_ROOM and may_shrink and fits and not test.is_for_memory
        return (
            _try(name, smaller, rival) if is_worth and _has_time(forecast, smaller, rival) else None
        )
    if latest.tried and (not test.theirs or test.is_unclear or len(test.ours) > 1):
        return Plan("option", [rival]) if forecast.affordable(rival) else None
    is_brief = point.variant.compiles or OPTIONS[name].feeds
    has_runs_left = len(test.ours) < forecast.policy.option_runs[is_brief]
    if test.is_unclear and has_runs_left and _has_time(forecast, point, rival):
        return _try(name, point, rival)
    return None


def _untried(forecast: Forecast) -> Iterator[tuple[str, Point, Point]]:
    """Each option that is still to try, with its point and its rival."""
    history, question = forecast.history, forecast.question
    feeding = [name for name in question.option_values if OPTIONS[name].feeds]
    for dtype in dict.fromkeys(point.dtype for point in forecast.ranking if feeding):
        own = next(point for point in forecast.ranking if point.dtype == dtype)
        is_native = dtype not in question.emulated or dtype == question.baseline.dtype
        lead = math.exp(forecast.log_rate(forecast.leader) - forecast.log_rate(own))
        share = _waiting(history, own)
        could_lead = (1 - share) * lead * forecast.policy.lead_when_fed < 1
        is_held_back = could_lead or share > forecast.policy.starved
        if own == forecast.leader or (is_native and is_held_back):
            yield from _tries(forecast, feeding, [dtype])
    # The others stay with the dtype that they began on, unless that has dropped out.
    tests = (test for test in history.option_tests if test.tried.name not in feeding)
    begun = [test.variant.dtype for test in tests if history.can_answer(test.rival)][-1:]
    yield from _tries(forecast, [n for n in question.option_values if n not in feeding], begun)


def why_idle(forecast: Forecast, name: str, point: Point) -> str | None:
    """Why the option would find nothing to do there."""
    kind, place, policy = OPTIONS[name], forecast.question.place, forecast.policy
    if kind.saves_memory and not is_memory_bound(forecast, point):
        return "memory is not the limit"
    if not (kind.feeds and place and place.loader):
        return None
    if name != "workers" and not (place.loader.workers or dict(point.options).get("workers")):
        return "the loader has no workers"
    timings = [timing for trial in forecast.history.visits(point) for timing in trial.timings]
    waited = sum(timing.wait_seconds or 0 for timing in timings)
    seconds, steps = sum(t.seconds for t in timings), sum(t.steps for t in timings)
    if name == "prefetch_factor" and waited > policy.most_waiting * seconds:
        return "the workers cannot keep up"
    waits = waited > max(policy.least_waiting * seconds, policy.least_wait_seconds * steps)
    return None if waits or name == "pin_memory" else "the steps hardly wait for the loader"


def _waiting(history: History, point: Point) -> float:
    """The share of its time that it waited for the loader."""
    timings = [timing for trial in history.visits(point) for timing in trial.timings]
    return sum(t.wait_seconds or 0 for t in timings) / (sum(t.seconds for t in timings) or 1)


def _tries(
    forecast: Forecast, names: list[str], dtypes: list[str]
) -> Iterator[tuple[str, Point, Point]]:
    """From the best point of these dtypes. Where a larger batch may yet fail its test of learning,
    that is one that keeps the updates, so that what an option gains there is not lost with it."""
    history, question = forecast.history, forecast.question
    points = [point for point in forecast.ranking if point.dtype in dtypes] or forecast.ranking
    if question.recipe and history.can_answer(question.baseline):
        kept = [point for point in points if question.keeps_effective_batch(point.batch_size)]
        # On a GPU, the loader may fall behind only at a larger size.
        is_fed = kept and why_idle(forecast, "workers", kept[0])
        is_starved = names[:1] == ["workers"] and not why_idle(forecast, "workers", points[0])
        points = points[:1] if is_fed and is_starved and question.device != "cpu" else kept
    if not points:
        return
    rival = OBJECTIVES[question.objective].choose(forecast, points)
    own = [test for test in history.option_tests if test.variant.dtype == rival.dtype]
    for name in (name for name in names if not why_idle(forecast, name, rival)):
        # What a loader needs in one dtype, it needs at least in a faster one.
        others = (t for t in history.option_tests if t.is_won and t.variant.dtype != rival.dtype)
        known = [dict(t.variant.options)[name] for t in others if t.tried.name == name]
        least = max(known, default=0) * OPTIONS[name].feeds
        runs = [[value for value in run if value >= least] for run in question.option_values[name]]
        # A larger batch has more to load and less fixed cost to hide it behind.
        stale = rival.batch_size / 2 if name == "workers" and question.device != "cpu" else 0
        tests = (c for c in own if c.is_won or c.has_failed or c.tried.batch_size > stale)
        won = {dict(c.variant.options)[name]: c.is_won for c in tests if c.tried.name == name}
        for run in runs:
            value = next((value for value in run if not won.get(value)), None)
            if value is not None and value not in won:
                yield name, rival.variant.with_option(name, value).at(rival.batch_size), rival
            if won.get(run[0]):
                break


def _has_time(forecast: Forecast, point: Point, rival: Point) -> bool:
    """For both sides' runs, and then for the ending, should the option win."""
    option_runs = forecast.long_run_cost(point) + forecast.long_run_cost(rival)
    return (
        option_runs + forecast.question.confirm * forecast.ending_cost(point) < forecast.remaining
    )
