"""The end of a search: the winner's confirmation, its runs against the baseline, and the verdict.

The baseline runs before the confirmation. Only while the gain is unclear do the two run again, in
turn.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from batchfit._records.recommendation import Verdict
from batchfit._search import in_place, shortcut
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.gain import Gain, gain_of
from batchfit._search.history import LONG, History
from batchfit._search.intervals import seen_half_width
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.plan import Plan
from batchfit._search.repeating import next_repeat

# One run of the winner, and one of the baseline.
_STARTS_A_ROUND = 2


class Answer(NamedTuple):
    """What the trials support."""

    point: Point
    is_confirmed: bool
    # The search's own winner against the baseline, also where the baseline stays.
    winner: Gain | None


def winner(forecast: Forecast, among: list[Point] | None = None) -> Point:
    """The point that was confirmed, or else the one to confirm. By default it is chosen among
    those that are known to fit for the whole run."""
    history, question = forecast.history, forecast.question
    for trial in history.current:
        is_confirmed = trial.purpose == "confirm" and trial.status == "ok"
        if is_confirmed and history.can_answer(Point.of(trial)):
            return Point.of(trial)
    objective, baseline = OBJECTIVES[question.objective], question.baseline
    admitted = objective.admitted(forecast)
    among = among or [*filter(history.whole_runs.vouches_for, admitted)] or admitted
    best = objective.choose(forecast, among)
    if not _baseline_competes(forecast):
        return best
    margin = math.log1p(question.tolerance) if question.knows_baseline else 0.0
    if in_place.shows_no_gain(history.trials, best, baseline, question.tolerance):
        return baseline
    if best != baseline and forecast.log_rate(best) >= forecast.log_rate(baseline) + margin:
        return best
    if not question.knows_baseline:
        return baseline

    # What may be worth leaving a known baseline for gets its runs, even if the baseline leads.
    def optimistic_gain(point: Point) -> float:
        return forecast.log_rate(point) + forecast.doubt(point) - forecast.log_rate(baseline)

    rival = next((point for point in among if point != baseline), baseline)
    checks = question.abilities.checking_starts * (rival.variant != baseline.variant)
    margin += _price_of_starts(forecast, _STARTS_A_ROUND + checks)
    return rival if optimistic_gain(rival) > margin else baseline


def answer(forecast: Forecast) -> Answer | None:
    if not forecast.ranking:
        return None
    point = winner(forecast)
    gain = gain_of(forecast.history, point)
    if gain and _baseline_competes(forecast) and not _beats_baseline(forecast, gain):
        point = forecast.question.baseline
    return Answer(point, _is_confirmed(forecast, point), gain)


def next_step(forecast: Forecast) -> Plan | None:
    """None when there is nothing more to do, or no time for it."""
    history, baseline, point = forecast.history, forecast.question.baseline, winner(forecast)
    can_compare = point != baseline and _baseline_can_run(forecast)
    if not _is_confirmed(forecast, point):
        needed = forecast.long_run_cost(baseline) if can_compare else math.inf
        if not history.long_runs(baseline) and forecast.can_confirm(point, needed):
            return Plan("baseline", [baseline])
        return _confirm(forecast, point)
    if comparison := _next_comparison(forecast, point, can_compare):
        return comparison
    if (final := answer(forecast)) is None:
        return None
    return (next_repeat if final.is_confirmed else _confirm)(forecast, final.point)


def lacks_long_runs(forecast: Forecast) -> bool:
    """Whether the winner shows a gain that matters, which more runs could prove given time."""
    if not forecast.ranking or not _baseline_competes(forecast):
        return False
    gain = gain_of(forecast.history, point := winner(forecast))
    if not gain or not _has_runs_left(forecast, point):
        return False
    return gain.seen.value > _gain_worth_runs(forecast) and _is_open(forecast, gain)


def verdict(forecast: Forecast, found: Answer, is_cut_short: bool) -> Verdict:
    question, gain = forecast.question, found.winner
    stays = found.point == question.baseline
    is_proven = gain is not None and not stays and gain.seen.interval[0] > 1
    is_open = has_barely_begun(forecast) or lacks_long_runs(forecast)
    is_open |= stays and OBJECTIVES[question.objective].next_test(forecast) is not None
    if is_cut_short and not is_proven and is_open:
        return "inconclusive"
    return "keep" if stays else "use"


def has_barely_begun(forecast: Forecast) -> bool:
    question, sizes = forecast.question, {trial.batch_size for trial in forecast.history.timed}
    if len(sizes) < min(forecast.policy.least_sizes, len(question.sizes.values)):
        return True
    # Nothing beyond the baseline was tried, though something would fit.
    size, own = question.baseline.batch_size, forecast.history.variants[forecast.leader.variant]
    larger = question.sizes.above(forecast.policy.min_gap * max(sizes))
    return max(sizes) <= size and 0 < larger <= own.reach


def has_attempts(history: History) -> bool:
    attempts = [trial for trial in history.current if trial.purpose == "confirm"]
    counted = (t for t in attempts if history.variants[Point.of(t).variant].uses_attempt(t))
    return len(list(counted)) < history.question.policy.max_confirmations


def _confirm(forecast: Forecast, point: Point) -> Plan | None:
    # The time is otherwise wasted, so even a slim chance is taken.
    has_time = forecast.cost(point, 1) < forecast.remaining
    if has_time and has_attempts(forecast.history):
        return Plan("confirm", [point])
    return None


def _next_comparison(forecast: Forecast, point: Point, can_compare: bool) -> Plan | None:
    """The confirmed winner or the baseline, whichever has its turn."""
    history, baseline = forecast.history, forecast.question.baseline
    ours, theirs = history.long_runs(point), history.long_runs(baseline)
    if theirs and not _is_unclear(forecast, point):
        return None
    baseline_cost = forecast.long_run_cost(baseline) if can_compare else 0.0
    if can_compare and not (theirs and theirs[-1].number > ours[-1].number):
        has_time = baseline_cost < forecast.remaining
        return Plan("comparison" if theirs else "baseline", [baseline]) if has_time else None
    has_time = forecast.long_run_cost(point) + baseline_cost < forecast.remaining
    is_wanted = _has_runs_left(forecast, point) and _is_unclear(forecast, point)
    if has_time and is_wanted and not history.was_cut(point):
        return Plan("comparison", [point])
    return None


def _has_runs_left(forecast: Forecast, point: Point) -> bool:
    """Nobody runs an assumed baseline, so a comparison with it gets only a share of the job."""
    history, policy = forecast.history, forecast.policy
    if len(runs := history.long_runs(point)) >= policy.max_long_runs:
        return False
    if forecast.question.knows_baseline or not runs:
        return True
    spent = sum(trial.elapsed_seconds for trial in history.current if trial.purpose == "comparison")
    return spent + runs[-1].elapsed_seconds < policy.assumed_comparison_share * forecast.elapsed


def _price_of_starts(forecast: Forecast, starts: int) -> float:
    """The gain that is worth them. Only a script's long runs each start the user's program."""
    is_script = forecast.question.abilities.checking_starts > 0
    return is_script * starts * forecast.policy.gain_per_start


def _gain_worth_runs(forecast: Forecast) -> float:
    """The least speed-up for which the winner and the baseline run again."""
    least = forecast.question.tolerance + forecast.policy.open_gain
    return 1 + least + _price_of_starts(forecast, _STARTS_A_ROUND)


def _is_confirmed(forecast: Forecast, point: Point) -> bool:
    """Whether it held in a long run in a new process, with its results checked."""
    history, question = forecast.history, forecast.question
    checked = [Point.of(t) for t in history.current if t.purpose == "confirm" and t.status == "ok"]
    if point != question.baseline or not shortcut.runs_that_prove(history.long_runs(point)):
        return point in checked
    # The user runs a known baseline already, and a larger batch's check covers a smaller one.
    covering = (p for p in checked if p.variant == point.variant and p >= point)
    return any(covering) or (question.knows_baseline and bool(checked))


def _baseline_competes(forecast: Forecast) -> bool:
    is_speed = OBJECTIVES[forecast.question.objective].compares_speed
    return is_speed and forecast.history.can_answer(forecast.question.baseline)


def _beats_baseline(forecast: Forecast, gain: Gain) -> bool:
    """What the user runs today is left only for a proven gain; an assumed baseline, for any."""
    question, seen = forecast.question, gain.seen
    if min(gain.model.value, seen.value) < 1:
        return False
    is_proven = seen.interval[0] > 1 and seen.value > 1 + question.tolerance
    return is_proven or not question.knows_baseline


def _is_open(forecast: Forecast, gain: Gain) -> bool:
    """Whether the interval leaves room both for a gain that matters and for none."""
    question, policy, seen = forecast.question, forecast.policy, gain.seen
    low, high = seen.interval
    if not question.knows_baseline:
        # A loss would overturn the search's choice, however small.
        is_large = not 0 <= math.log(seen.value) <= policy.claimed_gain
        return low < 1 < high and (is_large or seen.half_width > policy.noisy_half_width)
    # The runs alone may be unlucky, but not where the search saw nothing worth them either.
    expected = math.exp(forecast.log_rate(gain.point) - forecast.log_rate(question.baseline))
    least = _gain_worth_runs(forecast)
    is_flat = seen.value <= 1 + question.tolerance and expected <= least
    return low < 1 + question.tolerance and high > least and not is_flat


def _is_unclear(forecast: Forecast, point: Point) -> bool:
    """Whether another run could change the verdict, or without one to change, a noisy rate."""
    history, policy = forecast.history, forecast.policy
    if not OBJECTIVES[forecast.question.objective].compares_speed:
        return False
    gain = gain_of(history, point)
    if gain and gain.is_from_long_runs and point != forecast.question.baseline:
        return _baseline_competes(forecast) and _is_open(forecast, gain)
    if forecast.question.abilities.checking_starts:
        return False
    long_runs = history.long_runs(point)
    spread = seen_half_width(history, long_runs) or 0
    return len(long_runs) < policy.noisy_long_runs and spread > policy.noisy_half_width


def _baseline_can_run(forecast: Forecast) -> bool:
    history, point, sizes = forecast.history, forecast.question.baseline, forecast.question.sizes
    own = history.variants[point.variant]
    if not max(sizes.low, min(2, own.floor)) <= point.batch_size <= sizes.high:
        return False
    long_runs = [t for t in history.visits(point) if t.purpose in LONG and not t.resumed]
    if history.was_cut(point) or any(not trial.timings for trial in long_runs):
        return False
    if not own.trials or history.evidence(point):
        return True
    share = forecast.policy.slow_baseline_share if point.variant in history.slow_variants else 1
    fits = bool(own.working) and point.batch_size <= own.reach
    return fits and forecast.long_run_cost(point) < forecast.remaining * share
