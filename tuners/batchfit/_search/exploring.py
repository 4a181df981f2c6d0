"""Where the guided search looks next for throughput."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from batchfit._search.bench import Point, Variant
from batchfit._search.curve import Curve
from batchfit._search.forecast import Forecast


def worthwhile(forecast: Forecast) -> list[Point]:
    """The measurements that are worth their time, best first."""
    history, worth = forecast.history, {}
    latest, leader = Point.of(history.trials[-1]), forecast.leader
    for variant, own in history.live.items():
        # Never the same point twice running: alternating is what cancels drift.
        repeats = [
            point.batch_size
            for point in map(variant.at, own.working)
            if point != latest
            and point in history.candidates
            and len(history.visits(point)) < own.max_visits
        ]
        larger = _larger(forecast, variant)
        sizes = [*repeats, *_between(forecast, variant), *larger]
        horizon = _horizon(forecast, variant)
        variance = history.noise**2 / 2 + forecast.curves[variant].drift_variance
        *gains, gain_ahead = forecast.gains(variant, [*sizes, horizon], variance)
        for point, gain in zip(map(variant.at, sizes), gains, strict=True):
            cost = forecast.cost(point, 2) + _cost_of_winning(forecast, point)
            gain = min(gain, _most_gain(forecast, point))
            is_inner = point.batch_size < leader.batch_size or point.batch_size in own.working
            factor = own.price_factor * (forecast.policy.inner_price_factor if is_inner else 1)
            worth[point] = gain - factor * forecast.price(cost)
        if larger and larger[-1] < horizon:
            # A step that cannot win by itself may be the way to one that can.
            step = variant.at(larger[-1])
            cost = forecast.cost(step, 1) + forecast.cost(variant.at(horizon), 2)
            worth[step] = max(worth[step], gain_ahead - forecast.price(cost))
        for point, gain in _before_cliffs(forecast, variant):
            worth[point] = max(worth.get(point, 0), gain - forecast.price(forecast.cost(point, 2)))
    points = sorted((point for point in worth if worth[point] > 0), key=lambda p: -worth[p])
    points = [point for point in points if not history.was_cut(point)]
    return [*points, *_smaller(forecast)]


def _cost_of_winning(forecast: Forecast, point: Point) -> float:
    """How much longer the ending gets if the point takes the lead, at even odds."""
    extra = forecast.step_seconds(point) - forecast.step_seconds(forecast.leader)
    return max(0.0, extra) * forecast.policy.ending_steps * forecast.question.confirm / 2


def _most_gain(forecast: Forecast, point: Point) -> float:
    """What a size above all that have run can gain over them."""
    sizes = forecast.history.variants[point.variant].working
    if (growth := point.batch_size / sizes[-1]) <= 1:
        return math.inf
    most = forecast.policy.limit_gain_share * math.log(growth)
    if forecast.question.device != "cpu":
        return most
    # A CPU has no idle cores to fill, so only a step's fixed cost can be saved.
    least, step = (forecast.step_seconds(point.variant.at(n)) for n in (sizes[0], sizes[-1]))
    # Only what passes the tolerance counts, or the smaller batch would be the answer anyway.
    return min(most, least / step * (1 - 1 / growth) - forecast.question.tolerance)


def _smaller(forecast: Forecast) -> list[Point]:
    """A search that began above the smallest size goes down until that is clearly slower. The
    curve cannot foresee this: a batch that fits the caches can be far faster than the plateau."""
    own, policy = forecast.history.variants[forecast.leader.variant], forecast.policy
    lowest = forecast.leader.variant.at(min(trial.batch_size for trial in own.trials))
    if (
        not own.looks_below
        or lowest.batch_size <= own.floor
        or lowest.batch_size not in own.working
    ):
        return []
    drop = forecast.log_rate(forecast.leader) - forecast.log_rate(lowest)
    size = max(own.floor, forecast.question.sizes.at_most(lowest.batch_size / policy.max_shrink))
    point, is_level = lowest.variant.at(size), drop < policy.cliff_drop + forecast.history.noise
    return [point] if is_level and not forecast.history.was_cut(point) else []


def _larger(forecast: Forecast, variant: Variant) -> list[int]:
    """The next powers of two, and the predicted limit once that is near."""
    question, policy, own = forecast.question, forecast.policy, forecast.history.variants[variant]
    sizes, start, baseline = question.sizes, own.working[-1], question.baseline
    furthest = max(policy.max_growth * start, sizes.above(start))
    # An assumed baseline that is only one doubling away is not worth a stop.
    is_ahead = (1 if question.knows_baseline else 2) * start < baseline.batch_size
    if variant == baseline.variant and is_ahead and question.allows(baseline):
        furthest = min(furthest, baseline.batch_size)
    limit = sizes.at_most(min(own.reach, furthest))
    if limit <= start:
        return []
    if limit != baseline.batch_size:
        # Away from the limit nothing speaks for an odd size.
        is_free = (own.reach >= furthest or len(own.working) == 1) and limit != sizes.values[-1]
        power = sizes.at_most(2 ** (limit.bit_length() - 1))
        is_free |= limit < power * policy.power_gap
        limit = power if is_free and power >= 2 * start else limit
        if start < (rounded := sizes.rounded_down(limit)) < limit:
            gain = forecast.log_rate(variant.at(limit)) - forecast.log_rate(variant.at(rounded))
            limit = rounded if gain < policy.rounding_gain else limit
    powers = {sizes.at_most(2**power) for power in range(start.bit_length(), limit.bit_length())}
    return sorted({limit, *(n for n in powers if min(n / start, limit / n) >= policy.search_gap)})


def _horizon(forecast: Forecast, variant: Variant) -> int:
    """How far a variant that lags behind the leader might follow it."""
    own, leader = forecast.history.variants[variant], forecast.leader
    size = own.horizon_factor * leader.batch_size if leader.variant != variant else 0
    # Early predictions of the limit are too cautious to rule anything out.
    if own.reach < 2 * own.working[-1]:
        size = min(size, int(own.reach))
    return max(own.working[-1], forecast.question.sizes.at_most(size))


def _between(forecast: Forecast, variant: Variant) -> list[int]:
    pairs = itertools.pairwise(forecast.history.variants[variant].working)
    wide = (pair for pair in pairs if pair[1] >= pair[0] * forecast.policy.search_gap**2)
    middles = (forecast.question.sizes.between(*pair) for pair in wide)
    return [size for size in middles if size and not forecast.history.visits(variant.at(size))]


def _before_cliffs(forecast: Forecast, variant: Variant) -> Iterator[tuple[Point, float]]:
    """Where a size fell far short of the trend below it, that trend may hold most of the way."""
    own, noise, policy = forecast.history.variants[variant], forecast.history.noise, forecast.policy
    for low, high in itertools.pairwise(own.working[1:]):
        middle = forecast.question.sizes.between(low, high)
        if not middle or high < low * policy.min_gap or forecast.history.visits(variant.at(middle)):
            continue
        below = [trial for trial in own.timed if trial.batch_size <= low]
        trend = Curve(below, noise, policy).predict([middle, high])[0]
        if trend[1] - forecast.log_rate(variant.at(high)) > policy.cliff_drop + 2 * noise:
            yield variant.at(middle), (trend[0] - forecast.log_rate(forecast.leader)) / 2
