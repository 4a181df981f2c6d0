"""Where the guided search looks next."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from batchfit._search.bench import Point
from batchfit._search.curve import Curve
from batchfit._search.forecast import Outlook

_MAX_GROWTH = 4
# With time for only so many trials like the last, strides may be longer.
_FEW_TRIALS, _HURRIED_GROWTH = 20, 8
_MAX_VISITS = 4
# A fall this far below the trend, in log throughput, may be a cliff.
_CLIFF = 0.15
# Once doubling gains less than this, a leap that takes this share of the job's time is shortened.
_LEVEL, _DEAR = 0.08, 0.5
# Sizes closer than this are not worth telling apart, except at the limit.
_MIN_GAP = 1.2
# What an odd size must gain over the round one below it, in log throughput or log size.
_ROUNDING_COST, _LARGEST_RESOLUTION = 0.003, 0.025


def for_throughput(outlook: Outlook) -> list[Point]:
    """The measurements that are worth their time, best first."""
    history, worth = outlook.history, {}
    latest = history.trials[-1]
    for dtype in history.live_dtypes:
        working = history.tracks[dtype].working
        # Never the same point twice running: taking turns is what cancels drift.
        repeats = [
            size
            for size in working
            if (size, dtype) != (latest.batch_size, latest.dtype)
            and outlook.question.allows(Point(size, dtype))
            and len(history.visits(Point(size, dtype))) < _MAX_VISITS
        ]
        larger = _larger(outlook, dtype)
        sizes = [*repeats, *_between(outlook, dtype), *larger]
        horizon = _horizon(outlook, dtype)
        variance = history.noise**2 / 2 + outlook.curves[dtype].drift_variance
        *gains, gain_ahead = outlook.gains(dtype, [*sizes, horizon], variance)
        for size, gain in zip(sizes, gains, strict=True):
            point = Point(size, dtype)
            cost = outlook.cost(point, 2) + outlook.cost_of_winning(point) / 2
            worth[point] = gain - outlook.price(cost)
        if larger and larger[-1] < horizon:
            # A step that cannot win by itself may be the way to one that can.
            step = Point(larger[-1], dtype)
            cost = outlook.cost(step, 1) + outlook.cost(Point(horizon, dtype), 2)
            worth[step] = max(worth[step], gain_ahead - outlook.price(cost))
        for point, gain in _before_cliffs(outlook, dtype):
            worth[point] = max(worth.get(point, 0), gain - outlook.price(outlook.cost(point, 2)))
    points = sorted((point for point in worth if worth[point] > 0), key=lambda p: -worth[p])
    return points or _smaller_tie(outlook)


def for_energy(outlook: Outlook) -> list[Point]:
    """Energy mostly falls as throughput rises, but power can rise faster, so the search then
    closes in on the most frugal point."""
    if (points := for_throughput(outlook)) or (best := outlook.choose()) is None:
        return points
    history, sizes = outlook.history, outlook.question.sizes
    pairs = itertools.pairwise(history.tracks[best.dtype].working)
    around = [(a, b) for a, b in pairs if best.batch_size in (a, b) and b > _MIN_GAP**2 * a]
    points = [Point(sizes.between(a, b), best.dtype) for a, b in around]
    return [point for point in points if point.batch_size and not history.visits(point)]


def for_largest(outlook: Outlook) -> list[Point]:
    history, sizes = outlook.history, outlook.question.sizes
    largest = max(point.batch_size for point in history.candidates)
    points = []
    for dtype in history.live_dtypes:
        track = history.tracks[dtype]
        start = track.working[-1]
        limit = sizes.at_most(min(track.reach, max(_MAX_GROWTH * start, sizes.above(start))))
        if (rounded := sizes.rounded_down(limit)) >= limit * (1 - _LARGEST_RESOLUTION):
            limit = limit if limit == sizes.values[-1] else rounded
        is_behind = track.reach * 1.3 < largest
        is_further = limit > start * (1 + _LARGEST_RESOLUTION) or start < limit == sizes.values[-1]
        if is_further and not is_behind:
            # A smaller step is the fall-back when time is short.
            points += [Point(n, dtype) for n in (limit, sizes.between(start, limit)) if n]
    return points


def _larger(outlook: Outlook, dtype: str) -> list[int]:
    """The next powers of two, and the predicted limit once that is near."""
    question, track = outlook.question, outlook.history.tracks[dtype]
    sizes, start = question.sizes, track.working[-1]
    furthest = max(_MAX_GROWTH * start, sizes.above(start))
    # Where another dtype has been, time holds no surprise, so only memory bounds the step.
    leader = outlook.ranking[0]
    if leader.batch_size > furthest and dtype not in question.emulated and len(track.working) > 1:
        furthest = min(8 * start, leader.batch_size)
    elif len(track.working) > 1:
        here, double = (outlook.belief(Point(n, dtype))[0] for n in (start, 2 * start))
        is_dear = outlook.cost(Point(furthest, dtype), 1) > _DEAR * outlook.elapsed
        if double - here < _LEVEL and is_dear:
            furthest = max(int(2.5 * start), sizes.above(start))
    if outlook.remaining < _FEW_TRIALS * outlook.cost(Point(start, dtype), 1):
        furthest = max(furthest, _HURRIED_GROWTH * start)
    baseline = question.baseline
    if dtype == baseline.dtype and start < baseline.batch_size and question.allows(baseline):
        furthest = min(furthest, baseline.batch_size)
    limit = sizes.at_most(min(track.reach, furthest))
    if limit <= start:
        return []
    # Away from the limit nothing speaks for an odd size.
    is_free = (track.reach >= furthest or len(track.working) == 1) and limit != sizes.values[-1]
    power = sizes.at_most(2 ** (limit.bit_length() - 1))
    if is_free and limit != baseline.batch_size and power >= 2 * start:
        limit = power
    rounded = sizes.rounded_down(limit)
    if start < rounded < limit and limit != baseline.batch_size:
        gain = outlook.belief(Point(limit, dtype))[0] - outlook.belief(Point(rounded, dtype))[0]
        limit = rounded if gain < max(_ROUNDING_COST, question.spec.tolerance / 4) else limit
    powers = {sizes.at_most(2**power) for power in range(start.bit_length(), limit.bit_length())}
    return sorted({limit, *(n for n in powers if start * _MIN_GAP <= n <= limit / _MIN_GAP)})


def _horizon(outlook: Outlook, dtype: str) -> int:
    """How far a dtype that lags behind the leader might follow it."""
    track, leader = outlook.history.tracks[dtype], outlook.ranking[0]
    size = 2 * leader.batch_size if leader.dtype != dtype else 0
    # Early predictions of the limit are too cautious to rule anything out.
    if track.reach < 2 * track.working[-1]:
        size = min(size, int(track.reach))
    return max(track.working[-1], outlook.question.sizes.at_most(size))


def _between(outlook: Outlook, dtype: str) -> list[int]:
    pairs = itertools.pairwise(outlook.history.tracks[dtype].working)
    middles = (outlook.question.sizes.between(a, b) for a, b in pairs if b >= a * _MIN_GAP**2)
    return [size for size in middles if size]


def _before_cliffs(outlook: Outlook, dtype: str) -> Iterator[tuple[Point, float]]:
    """Where a size fell far short of the trend below it, that trend may hold most of the way."""
    track, best = outlook.history.tracks[dtype], outlook.belief(outlook.ranking[0])[0]
    for low, high in itertools.pairwise(track.working[1:]):
        middle = outlook.question.sizes.between(low, high)
        if not middle or high < low * _MIN_GAP:
            continue
        below = [trial for trial in track.timed if trial.batch_size <= low]
        trend = Curve(below, outlook.history.noise, None).predict([middle, high])[0]
        shortfall = trend[1] - outlook.belief(Point(high, dtype))[0]
        if shortfall > _CLIFF + 2 * outlook.history.noise:
            yield Point(middle, dtype), (trend[0] - best) / 2


def _smaller_tie(outlook: Outlook) -> list[Point]:
    """A much smaller batch that was skipped on the way up and is likely within the tolerance."""
    answer, tolerance = outlook.choose(), outlook.question.spec.tolerance
    if answer is None or not tolerance:
        return []
    working = outlook.history.tracks[answer.dtype].working
    below = max((size for size in working if size < answer.batch_size), default=answer.batch_size)
    if answer.batch_size < 3 * below:
        return []
    point = Point(outlook.question.sizes.between(below, answer.batch_size), answer.dtype)
    bar = outlook.belief(outlook.ranking[0])[0] + math.log1p(-tolerance)
    return [point] if point.batch_size and outlook.belief(point)[0] >= bar else []
