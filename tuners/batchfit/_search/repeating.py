"""A job of one fixed size repeats its answer in new probes, since one process can be a few percent
faster than the next. The spread of these runs is what a regression check takes for noise."""

from __future__ import annotations

from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.intervals import half_width_of_mean
from batchfit._search.plan import Plan


def next_repeat(forecast: Forecast, point: Point) -> Plan | None:
    """None once the mean rate is known well enough, or time is short."""
    history, policy = forecast.history, forecast.policy
    if not forecast.question.has_fixed_size or history.was_cut(point):
        return None
    least, most = policy.repeats
    rates = [long_run.samples_per_second or 0 for long_run in history.long_runs(point)]
    is_known = len(rates) >= least and half_width_of_mean(rates) <= policy.repeat_half_width
    tried = sum(trial.purpose == "repeat" for trial in history.current)
    has_time = forecast.long_run_cost(point) < policy.confirm_remaining_share * forecast.remaining
    return Plan("repeat", [point]) if has_time and tried < most and not is_known else None
