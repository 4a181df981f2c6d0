"""What another measurement would cost, and what it could gain."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from batchfit._search.bench import Point
from batchfit._search.curve import Array, Curve
from batchfit._search.history import History
from batchfit._search.sizes import ROUND
from batchfit._search.statistics import joules_per_sample

# A measurement must promise this much throughput for each factor of e that it adds to the job's
# time. Differences inside the tolerance matter less, so the price rises with it.
_PRICE, _PRICE_PER_TOLERANCE = 0.008, 0.3
# Blocks are long enough for the device to run ahead of the host, as it does in a real loop.
_MIN_BLOCK_SECONDS, _BLOCK_SHARE_OF_JOB, _MAX_BLOCK_SECONDS = 0.01, 0.004, 0.25
# A warm-up step, in steady steps.
_WARM_UP_STEPS = 1.4
# A confirmation, and one with its numerics check and the baseline's run, in steps.
_CONFIRM_STEPS, _ENDING_STEPS = 6, 12
# The least that ends a job: the check, a warm-up and two steps.
_SHORT_ENDING_STEPS = 5
# A gain in log throughput that is worth more than a full-length confirmation and the baseline.
_LEAP = 0.1
_QUIET_NOISE = 0.02
# The share of the tolerance by which a point must overtake the leader to count.
_LEAD = 0.25
# However quick, a trial is priced as this share of the job, so that trifles are not pursued.
_LEAST_SHARE = 0.06
# Standard deviations by which a smaller batch must clear the tolerance.
_DOUBT = 1.0

_OUTCOMES = np.linspace(-4, 4, 65)
_CHANCES = np.exp(-0.5 * _OUTCOMES**2) / np.exp(-0.5 * _OUTCOMES**2).sum()


def _bulk(size: int) -> float:
    """The size, counted a little larger if it is not round."""
    return size if size % ROUND == 0 or size.bit_count() == 1 else 1.25 * size


class Outlook:
    def __init__(self, history: History, elapsed: float) -> None:
        self.history = history
        self.question = history.question
        self.elapsed = elapsed
        self.remaining = self.question.spec.limits.time - elapsed
        self.block_seconds = min(
            max(_MIN_BLOCK_SECONDS, _BLOCK_SHARE_OF_JOB * elapsed), _MAX_BLOCK_SECONDS
        )
        self.curves: dict[str, Curve] = {}
        knee = None
        # The best-known dtype goes first, and tells the others where to expect the knee.
        for dtype, track in sorted(history.tracks.items(), key=lambda item: -len(item[1].working)):
            if track.timed:
                self.curves[dtype] = Curve(track.timed, history.noise, knee)
                if knee is None and len(track.working) > 2:
                    knee = self.curves[dtype].knee
        self._beliefs: dict[Point, tuple[float, float]] = {}

    def belief(self, point: Point) -> tuple[float, float]:
        """The mean and standard deviation of the point's log throughput."""
        if point not in self._beliefs:
            self._predict(point.dtype, [point.batch_size])
        return self._beliefs[point]

    @cached_property
    def ranking(self) -> list[Point]:
        """The candidates, fastest first."""
        for dtype in self.history.live_dtypes:
            self._predict(dtype, self.history.tracks[dtype].working)
        return sorted(self.history.candidates, key=lambda point: -self.belief(point)[0])

    def choose(self, among: list[Point] | None = None) -> Point | None:
        """The answer as things stand. Ties go to the higher precision, then the smaller batch."""
        points = [point for point in self.ranking if among is None or point in among]
        if not points:
            return None
        spec, precision = self.question.spec, self.question.dtypes.index
        if spec.objective == "largest":
            return min(points, key=lambda point: (-point.batch_size, precision(point.dtype)))
        if spec.objective == "energy":
            least = min(map(self.joules, points))
            frugal = [p for p in points if self.joules(p) * (1 - spec.tolerance) <= least]
            return min(frugal, key=lambda point: (precision(point.dtype), _bulk(point.batch_size)))
        bar = self.belief(points[0])[0] + math.log1p(-spec.tolerance)
        # A point must be likely to be within the tolerance, not just as likely as not.
        close = [
            point
            for point in points
            if self.belief(point)[0] - min(_DOUBT * self.belief(point)[1], 0.75 * spec.tolerance)
            >= bar
        ]
        return min(close, key=lambda point: (precision(point.dtype), _bulk(point.batch_size)))

    def joules(self, point: Point) -> float:
        timings = (timing for trial in self.history.visits(point) for timing in trial.timings)
        return joules_per_sample(timings) or math.inf

    def step_seconds(self, point: Point) -> float:
        return point.batch_size / math.exp(self.belief(point)[0])

    def cost(self, point: Point, blocks: int) -> float:
        step = self.step_seconds(point)
        return self._overhead + _WARM_UP_STEPS * step + blocks * max(step, self.block_seconds)

    def affordable(self, point: Point) -> bool:
        """Whether a trial there leaves time to confirm the answer, which it might become."""
        leader = self.ranking[0]
        mean, deviation = self.belief(point)
        is_leap = mean - self.belief(leader)[0] > _LEAP
        reserve = 0.0
        # Once it is too late to confirm anything, there is nothing to keep time for.
        if self.question.confirm and self.can_confirm(leader):
            step = max(map(self.step_seconds, [point, leader]))
            fixed = self.question.startup_seconds + 10 * self._overhead
            full = min(fixed + _ENDING_STEPS * step, 0.5 * self.question.spec.limits.time)
            # A short ending has no slack, so allow for the step being slower than predicted.
            short = min(fixed, full) + _SHORT_ENDING_STEPS * step * math.exp(deviation)
            reserve = short if is_leap else max(short, full)
        return self.cost(point, 1 if is_leap else 2) + reserve < self.remaining

    def can_confirm(self, point: Point) -> bool:
        steps = _SHORT_ENDING_STEPS * max(self.step_seconds(point), self.block_seconds)
        return self.question.startup_seconds + self._overhead + steps < self.remaining

    def price(self, seconds: float, least_share: float = _LEAST_SHARE) -> float:
        """The gain in log throughput that would justify spending `seconds`."""
        rate = _PRICE + _PRICE_PER_TOLERANCE * self.question.spec.tolerance
        # On a noisy machine small differences are dear to establish and do not last.
        rate *= max(1.0, self.history.noise / _QUIET_NOISE)
        return rate * max(math.log1p(seconds / self.elapsed), least_share)

    def cost_of_winning(self, point: Point) -> float:
        """How much longer the confirmation gets if this point replaces the leader."""
        extra = self.step_seconds(point) - self.step_seconds(self.ranking[0])
        return max(0.0, extra) * _CONFIRM_STEPS * self.question.confirm

    def gains(self, dtype: str, sizes: list[int], variance: float) -> list[float]:
        """For each size, how much faster the answer is expected to be after one more reading of
        the given variance there (the knowledge gradient)."""
        own = [point.batch_size for point in self.ranking if point.dtype == dtype]
        others = [self.belief(point)[0] for point in self.ranking if point.dtype != dtype]
        mean, covariance = self._predict(dtype, own + sizes)
        best = self.belief(self.ranking[0])[0]
        # Overtaking the leader by a sliver of the tolerance would not change the answer.
        lead = self.question.spec.tolerance * _LEAD
        mean = np.where(mean >= best - 1e-9, np.maximum(best, mean - lead), mean - lead)
        others = [value if value >= best else value - lead for value in others]
        gains = []
        for index in range(len(own), len(mean)):
            choices = [*range(len(own)), index]
            shifts = covariance[choices, index] / math.sqrt(covariance[index, index] + variance)
            after = (mean[choices, None] + shifts[:, None] * _OUTCOMES).max(axis=0)
            gains.append(float(np.maximum(after, max(others, default=-np.inf)) @ _CHANCES) - best)
        return gains

    def _predict(self, dtype: str, sizes: list[int]) -> tuple[Array, Array]:
        mean, covariance = self.curves[dtype].predict(sizes)
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
        for size, value, deviation in zip(sizes, mean, deviations, strict=True):
            self._beliefs[Point(size, dtype)] = (float(value), float(deviation))
        return mean, covariance

    @cached_property
    def _overhead(self) -> float:
        """What the cheapest trial cost beyond its steps, the warm-up among them."""
        extras = [
            trial.elapsed_seconds
            - sum(block.seconds for block in trial.timings)
            - _WARM_UP_STEPS * min(block.seconds / block.steps for block in trial.timings)
            for trial in self.history.trials
            if trial.timings and trial.elapsed_seconds
        ]
        return max(0.0, min(extras, default=0))
