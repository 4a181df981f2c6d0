"""What another measurement would cost, and what it could gain."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from batchfit._search import shortcut
from batchfit._search.bench import Point, Variant
from batchfit._search.costs import Costs
from batchfit._search.curve import Array, Curve
from batchfit._search.history import History

# A reading's outcomes in standard deviations, and their chances.
_OUTCOMES = np.linspace(-4, 4, 65)
_CHANCES = np.exp(-0.5 * _OUTCOMES**2) / np.exp(-0.5 * _OUTCOMES**2).sum()


class Forecast:
    """The beliefs about every point, at one moment of a search."""

    def __init__(self, history: History, elapsed: float) -> None:
        self.history = history
        self.question = history.question
        self.policy = policy = history.question.policy
        # All that has been spent on the question, by this job and any that it goes on from.
        self.elapsed = elapsed + sum(t.elapsed_seconds for t in history.trials if t.resumed)
        self.remaining = self.question.deadline - elapsed
        self.block_seconds = float(
            np.clip(policy.block_share * self.elapsed, *policy.block_seconds)
        )
        self.curves: dict[Variant, Curve] = {}
        knee = None
        # The best-known variant goes first, and tells the others where to expect the knee.
        for variant, own in sorted(history.variants.items(), key=lambda v: -len(v[1].working)):
            if own.timed:
                self.curves[variant] = Curve(own.timed, history.noise, policy, knee)
                if knee is None and len(own.working) > 2:
                    knee = self.curves[variant].knee
        self._timing_share, self._checking_share = shortcut.step_costs(history.timed, policy)
        self._beliefs: dict[Point, tuple[float, float]] = {}

    def log_rate(self, point: Point) -> float:
        return self._belief(point)[0]

    def doubt(self, point: Point) -> float:
        """The standard deviation of `log_rate`."""
        return self._belief(point)[1]

    @cached_property
    def ranking(self) -> list[Point]:
        """The candidates, fastest first."""
        for variant, own in self.history.live.items():
            self._predict(variant, own.working)
        return sorted(self.history.candidates, key=lambda point: -self.log_rate(point))

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.history)

    @property
    def leader(self) -> Point:
        return self.ranking[0]

    @property
    def tie_rate(self) -> float:
        """The least log rate that is within the tolerance of the leader's."""
        return self.log_rate(self.leader) + math.log1p(-self.question.tolerance)

    def step_seconds(self, point: Point) -> float:
        """What timing one step takes."""
        return self._whole_step_seconds(point) * self._timing_share

    def _whole_step_seconds(self, point: Point) -> float:
        if point.variant not in self.curves:
            point = self.leader.variant.at(point.batch_size)
        return point.batch_size * self.question.ranks / math.exp(self.log_rate(point))

    def cost(self, point: Point, blocks: int) -> float:
        return self.costs.next_trial(point) + self._steps_cost(point, blocks)

    def long_run_cost(self, point: Point) -> float:
        steps = self._steps_cost(point, self.policy.long_run_blocks)
        return self.costs.new_probe + steps + self.loader_cost(point)

    def loader_cost(self, point: Point) -> float:
        """Nothing where the loader is too slow to be timed there."""
        seconds = self.costs.loader(point)
        return seconds if seconds < self.policy.confirm_remaining_share * self.remaining else 0.0

    def whole_run_cost(self, point: Point) -> float:
        """As long as the first one took, with this point's steps."""
        first = self.history.whole_runs.own
        if not (first and first.whole_run and Point.of(first).variant in self.curves):
            return self.costs.new_probe
        slower = self.step_seconds(point) - self.step_seconds(Point.of(first))
        return first.elapsed_seconds + first.whole_run.batches_run * max(0.0, slower)

    def confirm_cost(self, point: Point) -> float:
        """The least that a confirmation takes."""
        step = max(self.step_seconds(point), self.block_seconds)
        return self._confirmation_start(point) + self.policy.short_ending_steps * step

    def can_confirm(self, point: Point, after: float = 0.0) -> bool:
        return after + self.confirm_cost(point) < self.remaining

    def ending_cost(self, point: Point) -> float:
        """A confirmation of full length, between two runs of the baseline."""
        steps = self.policy.ending_steps * self.step_seconds(point)
        steps += self._checking_share * self._whole_step_seconds(point)
        long_run = self.costs.new_probe + self.costs.loader(self.question.baseline)
        return self._confirmation_start(point) + 2 * long_run + steps

    def affordable(self, point: Point) -> bool:
        """Whether a trial there leaves time to confirm the answer, which it might become."""
        question, policy = self.question, self.policy
        gain = self.log_rate(point) - self.log_rate(self.leader)
        is_promising = gain - self.doubt(point) / 2 > policy.gain_worth_short_ending
        reserve = 0.0
        # Once it is too late to confirm anything, there is nothing to keep time for.
        if question.confirm and self.can_confirm(self.leader):
            slower = max(
                point, self.leader, key=lambda p: (self.confirm_cost(p), self.step_seconds(p))
            )
            # A short ending has no slack, so allow for the step being slower than predicted.
            reserve = self.confirm_cost(slower) * math.exp(self.doubt(point))
            if question.knows_baseline and self.history.can_answer(question.baseline):
                reserve += self.long_run_cost(question.baseline)
            if not is_promising and self.ending_cost(self.leader) < self.remaining:
                # Near a limit the first confirmation may fail, so a second start is kept too.
                reserve = max(reserve, self.ending_cost(slower) + self.costs.confirmation)
        return self.cost(point, 1 if is_promising else 2) + reserve < self.remaining

    def seconds_needed(self, has_explored: bool) -> float:
        """A guess at the time limit in which an inconclusive search would finish."""
        point, trials = self.leader, 0
        if not has_explored:
            size = max(self.policy.max_shrink * point.batch_size, self.question.baseline.batch_size)
            point, trials = point.variant.at(size), self.policy.usual_trials
        return self.elapsed + trials * self.cost(point, 2) + 2 * self.ending_cost(point)

    def price(self, seconds: float) -> float:
        """The gain in log throughput that would justify spending `seconds`."""
        policy = self.policy
        noise = max(1.0, self.history.noise / policy.prior_noise)
        rate = policy.price * math.pow(noise, policy.price_power)
        return rate * max(math.log1p(seconds / self.elapsed), policy.least_trial_share)

    def gains(self, variant: Variant, sizes: list[int], variance: float) -> list[float]:
        """For each size, how much faster the answer is expected to be after one more reading of
        the given variance there (the knowledge gradient)."""
        own = [point.batch_size for point in self.ranking if point.variant == variant]
        others = [self.log_rate(point) for point in self.ranking if point.variant != variant]
        mean, covariance = self._predict(variant, own + sizes)
        best = self.log_rate(self.leader)
        gains = []
        for index in range(len(own), len(mean)):
            choices = [*range(len(own)), index]
            shifts = covariance[choices, index] / math.sqrt(covariance[index, index] + variance)
            after = (mean[choices, None] + shifts[:, None] * _OUTCOMES).max(axis=0)
            gains.append(float(np.maximum(after, max(others, default=-np.inf)) @ _CHANCES) - best)
        return gains

    def _belief(self, point: Point) -> tuple[float, float]:
        if point not in self._beliefs:
            self._predict(point.variant, [point.batch_size])
        return self._beliefs[point]

    def _predict(self, variant: Variant, sizes: list[int]) -> tuple[Array, Array]:
        mean, covariance = self.curves[variant].predict(sizes)
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0))
        for size, value, deviation in zip(sizes, mean, deviations, strict=True):
            self._beliefs[variant.at(size)] = (float(value), float(deviation))
        return mean, covariance

    def _confirmation_start(self, point: Point) -> float:
        """The check compiles too. Without dropout its graph is a new one, as for another size."""
        costs = self.costs
        is_checked = self.history.whole_runs.vouches_for(point)
        is_changed = point.variant != self.question.baseline.variant
        return (
            costs.confirmation
            + is_changed * self.question.abilities.checking_starts * costs.new_probe
            + (0.0 if is_checked else self.whole_run_cost(point))
            + costs.compiler.seconds(point)
            + costs.compiler.seconds(point.variant.at(0))
        )

    def _steps_cost(self, point: Point, blocks: int) -> float:
        step = self.step_seconds(point)
        warm_up = self.costs.compiler.seconds(point) + self.policy.warm_up_steps * step
        own = self.history.variants.get(point.variant)
        hang = own.hang_seconds(point.batch_size) if own else 0.0
        return warm_up + blocks * max(step, self.block_seconds) + hang
