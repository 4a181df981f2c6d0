"""The least time to a loss. This is the survey of sizes; `racing` then decides among them."""

from __future__ import annotations

import itertools

from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives.base import Objective
from batchfit._search.racing_policy import RACE


class LearningObjective(Objective):
    """Measures the baseline times powers of two, up to the plateau or a limit."""

    races = chooses_rate = True

    def value(self, trial: Trial) -> float | None:
        return trial.samples_per_second

    def explore(self, forecast: Forecast) -> list[Point]:
        history, sizes, variant = forecast.history, forecast.question.sizes, forecast.leader.variant
        own = history.variants[variant]
        low, top = own.working[0], own.working[-1]
        before = max((size for size in own.working if 3 * size <= top), default=0)
        rise = before and forecast.log_rate(variant.at(top)) - forecast.log_rate(variant.at(before))
        wanted = []
        if not before or rise > RACE.plateau_gain:
            larger = (sizes.at_most(factor * top) for factor in (4, 2))
            # A second reading is the only way to learn what a sample costs.
            wanted += [n for n in larger if top < n <= max(own.reach, 2 * top * (low == top))][:1]
        wanted += [sizes.at_most(2 * a) for a, b in itertools.pairwise(own.working) if b >= 3 * a]
        if 4 * low > forecast.question.baseline.batch_size:
            wanted.append(sizes.at_most(low / 2))
        points = [variant.at(n) for n in wanted if own.floor <= n < min(own.ceiling, own.too_slow)]
        spent = sum(trial.elapsed_seconds for trial in history.current)
        left = RACE.survey_share * forecast.question.deadline - spent
        new = [point for point in points if not history.visits(point)]
        is_first = len(history.trials) < 2
        return [point for point in new if is_first or forecast.cost(point, 2) < left]

    def choose(self, forecast: Forecast, points: list[Point]) -> Point:
        return points[0]
