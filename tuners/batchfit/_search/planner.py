"""Decides the next trial from the trials so far, so a search can be rebuilt from its record.

The phases: opening each variant; exploring; those of `options`, with more exploring; the finalists
in turn; the objective's own tests; the winner's run to the program's end; then those of `ending`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from batchfit._records.trial import StopReason
from batchfit._search import ending, options, running_to_end, script_exploring
from batchfit._search.bench import Point, Variant
from batchfit._search.forecast import Forecast
from batchfit._search.history import LONG, History
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.plan import Plan


def plan(forecast: Forecast, explore: Callable[[Forecast], list[Point]]) -> Plan | StopReason:
    history, question = forecast.history, forecast.question
    if again := _second_look(history):
        return again
    if history.is_broken:
        return "converged"
    first = running_to_end.first_run(forecast)
    if first and not script_exploring.is_in_first_start(forecast):
        return first
    openings = list(filter(None, (_opening(history, variant) for variant in _in_order(history))))
    has_time = not forecast.ranking or forecast.affordable(min(forecast.ranking))
    if openings and has_time and not history.has_confirmed:
        # The script is running as its user runs it, which is all that a baseline's long run is.
        is_own = question.abilities.switches_in_place and openings[0] == question.baseline
        return Plan("baseline" if is_own and not history.trials else "search", openings[:1])
    if has_time and not history.has_confirmed and (rescue := options.rescue(history)):
        return rescue
    if not forecast.ranking:
        return "time_limit" if any(trial.hurried for trial in history.current) else "converged"
    wanted = []
    # Once the ending has begun, only a winner's failure opens the search again.
    long_runs = [trial for trial in history.current if trial.purpose in LONG and trial.number]
    has_failed = any(t.purpose == "confirm" and t.status != "ok" for t in long_runs)
    is_open = not long_runs or (has_failed and not history.has_confirmed)
    if is_open and len(history.current) < forecast.policy.max_trials:
        wanted = script_exploring.amended(forecast, explore)
        points = [point for point in wanted if forecast.affordable(point)]
        if option_run := options.next_option_run(forecast, is_settled=not points):
            return option_run
        if points:
            return Plan("finalist" if history.visits(points[0]) else "search", points)
        wanted += options.waiting(forecast)
        is_settled = bool(long_runs) or script_exploring.has_explored_in_place(history)
        if not is_settled and (finalists := _rest_of_round(forecast)):
            return Plan("finalist", finalists)
    if first:
        return first
    is_cut_short = bool(wanted or openings)
    objective = OBJECTIVES[question.objective]
    if is_open and (test := objective.next_test(forecast)):
        if _attempts(history, test) < 2 and objective.can_afford(forecast, test):
            return test
        is_cut_short = True
    if question.confirm and (check := running_to_end.next_run(forecast)):
        return check._replace(is_cut_short=is_cut_short)
    is_cut_short |= question.confirm and bool(running_to_end.unchecked_winner(forecast))
    if question.confirm and (step := ending.next_step(forecast)):
        return step._replace(is_cut_short=is_cut_short)
    is_unfinished = not history.has_confirmed and ending.has_attempts(history)
    is_unfinished |= ending.lacks_long_runs(forecast)
    is_cut_short |= any(trial.hurried for trial in history.current)
    return "time_limit" if is_cut_short or (question.confirm and is_unfinished) else "converged"


def _attempts(history: History, test: Plan) -> int:
    """How often something else has stopped it."""
    stopped = (t for t in history.trials if t.status == "interrupted" and not t.resumed)
    return sum((t.purpose, [Point.of(t)]) == (test.purpose, test.points) for t in stopped)


def _second_look(history: History) -> Plan | None:
    """A trial that something else stopped is repeated. A failure that is not for memory is
    believed once a size that worked still does, and the failure has come again."""
    if not history.current:
        return None
    latest = history.current[-1]
    if latest.status == "interrupted":
        again = Plan(latest.purpose, [Point.of(latest)], tried=latest.tried)
        return None if latest.hurried else again
    failed = history.current[-2:][0] if latest.purpose == "recheck" else latest
    own = history.variants[Point.of(failed).variant]
    if not own.is_doubtful(failed):
        return None
    # Wrong results do not pass by themselves.
    is_first = sum(trial.status == failed.status != "numerics" for trial in own.failures) == 1
    plain = (t for v in history.question.measured_variants for t in history.variants[v].timed)
    worked = [t for t in plain if t.status == "ok" and Point.of(t) != Point.of(failed)]
    is_opening = not worked and (failed.status == "crashed" or failed.batch_size > own.floor)
    if failed is not latest or is_opening:
        return Plan(failed.purpose, [Point.of(failed)]) if is_first else None
    is_repeat = [trial.purpose for trial in history.current[-2:-1]] == ["recheck"]
    if not worked or (is_repeat and len(history.visits(Point.of(failed))) > 1):
        return None
    quickest = min(worked, key=lambda trial: trial.batch_size / (trial.samples_per_second or 1))
    return Plan("recheck", [Point.of(quickest)])


def _in_order(history: History) -> list[Variant]:
    """What the user runs today comes first, even in a dtype that is not searched."""
    question = history.question
    first = [question.baseline.variant] if question.knows_baseline else []
    return list(dict.fromkeys([*first, *history.searched]))


def _opening(history: History, variant: Variant) -> Point | None:
    """The next try for a variant in which no allowed size works yet."""
    question, own = history.question, history.variants[variant]
    sizes, start = question.sizes, question.start
    is_searched = variant in history.searched
    if own.is_wrong or any(size in sizes for size in own.working):
        return None
    if own.trials or own.too_slow <= sizes.high:
        lowest = min([own.too_slow, *(trial.batch_size for trial in own.trials)])
        is_unsupported = any(trial.status == "unsupported" for trial in own.failures)
        if lowest <= own.floor or is_unsupported or not is_searched:
            return None
        if not own.failures and own.working:
            return variant.at(sizes.at_most(lowest))  # the limits exclude the baseline itself
        size = own.size_to_retry(lowest)
        return variant.at(size) if size else None
    if start and variant == start.variant:
        return start if start.batch_size >= own.floor else variant.at(own.floor)
    if not is_searched:
        return None
    if not history.candidates:
        return variant.at(own.floor)
    # Its speed is judged beside a variant that works. One that may be very slow starts small.
    other = min(history.candidates, key=lambda point: question.variants.index(point.variant.plain))
    rate = history.visits(other)[0].samples_per_second or math.inf
    is_brief = other.batch_size / rate < question.policy.brief_step_seconds
    if variant.dtype not in question.emulated or (is_brief and question.abilities.checking_starts):
        return variant.at(max(own.floor, other.batch_size))
    if question.recipe and question.abilities.checking_starts and not question.names_dtypes:
        return None  # it cannot shorten the run, and its slow steps would take most of the job
    beside = other.variant.at(max(own.floor, history.variants[other.variant].floor))
    return variant.at(own.floor) if history.visits(beside) or history.was_cut(beside) else beside


def _rest_of_round(forecast: Forecast) -> list[Point]:
    """The finalists that have run only once, in the reverse of that order, so that a steady
    drift favours none."""
    history, question, policy = forecast.history, forecast.question, forecast.policy
    objective = OBJECTIVES[question.objective]
    if not question.confirm or not objective.compares_speed or objective.keeps_result:
        return []
    bar = (forecast.log_rate(forecast.leader) + forecast.tie_rate) / 2
    bar -= max(policy.finalist_margin, history.noise)
    close = [point for point in forecast.ranking if forecast.log_rate(point) >= bar]
    finalists = list(dict.fromkeys([objective.choose(forecast, forecast.ranking), *close]))
    cheap = policy.optional_run_share * forecast.elapsed
    finalists = [p for p in finalists[: policy.max_finalists] if forecast.cost(p, 1) < cheap]
    if len(finalists) < 2:
        return []
    latest = Point.of(history.trials[-1])
    waiting = [p for p in finalists if len(history.visits(p)) < 2 and p != latest]
    waiting.sort(key=lambda point: -history.visits(point)[0].number)
    return [point for point in waiting if forecast.affordable(point)]
