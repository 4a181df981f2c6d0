"""Where the guided search looks next for throughput."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from batchfit._search.bench import Point, Variant
from batchfit._search.curve import Curve
from batchfit._search.forecast import Forecast


def worthwhile(forecast: Forecast) -> list[Point]:
    """The measurements that are worth their time, best first."""
    history, worth = forecast.history, {}
    latest = Point.of(history.trials[-1])
    for variant, own in history.live.items():
        # Never the same point twice running: taking turns is what cancels drift.
        repeats = [
            point.batch_size
            for point in map(variant.at, own.working)
            if point != latest
            and point in history.candidates
            and len(history.visits(point)) < forecast.policy.max_visits
        ]
        larger = _larger(forecast, variant)
        sizes = [*repeats, *_between(forecast, variant), *larger]
        horizon = _horizon(forecast, variant)
        variance = history.noise**2 / 2 + forecast.curves[variant].drift_variance
        *gains, gain_ahead = forecast.gains(variant, [*sizes, horizon], variance)
        for point, gain in zip(map(variant.at, sizes), gains, strict=True):
            cost = forecast.cost(point, 2) + forecast.cost_of_winning(point)
            worth[point] = gain - forecast.price(cost)
        if larger and larger[-1] < horizon:
            # A step that cannot win by itself may be the way to one that can.
            step = variant.at(larger[-1])
            cost = forecast.cost(step, 1) + forecast.cost(variant.at(horizon), 2)
            worth[step] = max(worth[step], gain_ahead - forecast.price(cost))
        for point, gain in _before_cliffs(forecast, variant):
            worth[point] = max(worth.get(point, 0), gain - forecast.price(forecast.cost(point, 2)))
    return sorted((point for point in worth if worth[point] > 0), key=lambda p: -worth[p])


def _furthest(forecast: Forecast, variant: Variant) -> int:
    """The longest stride that time allows."""
    question, policy, leader = forecast.question, forecast.policy, forecast.leader
    working = forecast.history.variants[variant].working
    start, has_slope = working[-1], len(working) > 1
    furthest = max(policy.max_growth * start, question.sizes.above(start))
    # Where another variant has been, time holds no surprise, so only memory bounds the step.
    if leader.batch_size > furthest and variant.dtype not in question.emulated and has_slope:
        furthest = min(policy.follow_growth * start, leader.batch_size)
    if forecast.remaining < policy.few_trials * forecast.cost(variant.at(start), 1):
        furthest = max(furthest, policy.long_growth * start)
    baseline = question.baseline
    if variant == baseline.variant and start < baseline.batch_size and question.allows(baseline):
        return min(furthest, baseline.batch_size)
    return furthest


def _larger(forecast: Forecast, variant: Variant) -> list[int]:
    """The next powers of two, and the predicted limit once that is near."""
    question, policy, own = forecast.question, forecast.policy, forecast.history.variants[variant]
    sizes, start, furthest = question.sizes, own.working[-1], _furthest(forecast, variant)
    limit = sizes.at_most(min(own.reach, furthest))
    if limit <= start:
        return []
    if limit != question.baseline.batch_size:
        # Away from the limit nothing speaks for an odd size.
        is_free = (own.reach >= furthest or len(own.working) == 1) and limit != sizes.values[-1]
        power = sizes.at_most(2 ** (limit.bit_length() - 1))
        limit = power if is_free and power >= 2 * start else limit
        if start < (rounded := sizes.rounded_down(limit)) < limit:
            gain = forecast.log_rate(variant.at(limit)) - forecast.log_rate(variant.at(rounded))
            bar = max(policy.rounding_gain, policy.overtaking_margin * question.tolerance)
            limit = rounded if gain < bar else limit
    powers = {sizes.at_most(2**power) for power in range(start.bit_length(), limit.bit_length())}
    return sorted({limit, *(n for n in powers if min(n / start, limit / n) >= policy.min_gap)})


def _horizon(forecast: Forecast, variant: Variant) -> int:
    """How far a variant that lags behind the leader might follow it."""
    own, leader = forecast.history.variants[variant], forecast.leader
    size = forecast.policy.horizon_factor * leader.batch_size if leader.variant != variant else 0
    # Early predictions of the limit are too cautious to rule anything out.
    if own.reach < 2 * own.working[-1]:
        size = min(size, int(own.reach))
    return max(own.working[-1], forecast.question.sizes.at_most(size))


def _between(forecast: Forecast, variant: Variant) -> list[int]:
    pairs = itertools.pairwise(forecast.history.variants[variant].working)
    wide = (pair for pair in pairs if pair[1] >= pair[0] * forecast.policy.min_gap**2)
    return [size for pair in wide if (size := forecast.question.sizes.between(*pair))]


def _before_cliffs(forecast: Forecast, variant: Variant) -> Iterator[tuple[Point, float]]:
    """Where a size fell far short of the trend below it, that trend may hold most of the way."""
    own, noise, policy = forecast.history.variants[variant], forecast.history.noise, forecast.policy
    for low, high in itertools.pairwise(own.working[1:]):
        middle = forecast.question.sizes.between(low, high)
        if not middle or high < low * policy.min_gap:
            continue
        below = [trial for trial in own.timed if trial.batch_size <= low]
        trend = Curve(below, noise, policy).predict([middle, high])[0]
        if trend[1] - forecast.log_rate(variant.at(high)) > policy.cliff_drop + 2 * noise:
            yield variant.at(middle), (trend[0] - forecast.log_rate(forecast.leader)) / 2
