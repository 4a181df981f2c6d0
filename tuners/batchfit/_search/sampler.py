"""Our Optuna samplers. `plan` looks at the trials so far; the study's next `ask` gets its point."""

from __future__ import annotations

import importlib.util
import math
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from batchfit._errors import JobError
from batchfit._records.trial import StopReason
from batchfit._search import planner
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.plan import Plan
from batchfit._search.question import Question
from batchfit._search.sizes import ROUND
from batchfit._search.study import parameters, point_of, search_space

_Space = dict[str, BaseDistribution]
_OPTUNA_SAMPLERS = {"gp": "GPSampler", "tpe": "TPESampler", "random": "RandomSampler"}


class GuidedSampler(BaseSampler):
    """Measures where the expected gain is worth the time."""

    _plan: Plan

    def __init__(self, question: Question) -> None:
        self._question = question
        dtypes = (variant.dtype for variant in question.measured_variants)
        options = {name: runs[0][0] for name, runs in question.option_values.items()}
        self.space = search_space(question.sizes.low, question.sizes.high, dtypes, options)

    def plan(self, forecast: Forecast) -> Plan | StopReason:
        if isinstance(step := planner.plan(forecast, self._explore), Plan):
            self._plan = step
        return step

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> _Space:
        return self.space

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: _Space
    ) -> dict[str, Any]:
        return parameters(self._pick(study, trial), self.space)

    def sample_independent(self, *_: Any, **__: Any) -> Any:
        raise ValueError("this sampler knows only batch_size, dtype and the options")

    def _explore(self, forecast: Forecast) -> list[Point]:
        return OBJECTIVES[self._question.objective].explore(forecast)

    def _pick(self, study: optuna.Study, trial: FrozenTrial) -> Point:
        return self._plan.points[0]


class GridSampler(GuidedSampler):
    """Explores every size of a lattice that lies below the known ceilings, smallest first."""

    sizes_per_octave = 1

    def _explore(self, forecast: Forecast) -> list[Point]:
        sizes, history = self._question.sizes, forecast.history
        powers = range(sizes.high.bit_length() * self.sizes_per_octave + 1)
        exact = {sizes.at_most(round(2 ** (power / self.sizes_per_octave))) for power in powers}
        return [
            variant.at(size)
            for size in sorted({n if n < 4 * ROUND else sizes.rounded_down(n) for n in exact})
            for variant, own in history.live.items()
            if own.floor <= size < min(own.ceiling, own.too_slow)
            and not history.visits(variant.at(size))
        ]


class DelegatingSampler(GridSampler):
    """Lets one of Optuna's samplers explore. Its proposal moves to the nearest untried point of a
    fine lattice; the other phases are the guided ones."""

    sizes_per_octave = 4

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        if question.sampler == "gp" and importlib.util.find_spec("torch") is None:
            message = "Optuna's gp sampler needs torch; install it, or use another sampler"
            raise JobError("missing_extra", message)
        kind = getattr(optuna.samplers, _OPTUNA_SAMPLERS[question.sampler])
        self._inner: BaseSampler = kind(seed=question.seed)

    def _explore(self, forecast: Forecast) -> list[Point]:
        searched = sum(trial.purpose == "search" for trial in forecast.history.trials)
        return super()._explore(forecast) if searched < forecast.policy.delegated_trials else []

    def _pick(self, study: optuna.Study, trial: FrozenTrial) -> Point:
        if self._plan.purpose != "search" or len(self._plan.points) == 1:
            return self._plan.points[0]
        relative = self._inner.infer_relative_search_space(study, trial)
        params = self._inner.sample_relative(study, trial, relative)
        for name, distribution in self.space.items():
            if name not in params:
                params[name] = self._inner.sample_independent(study, trial, name, distribution)
        wanted = point_of(params)

        def distance(point: Point) -> tuple[bool, float]:
            octaves = math.log2(point.batch_size / wanted.batch_size)
            return point.variant != wanted.variant, abs(octaves)

        return min(self._plan.points, key=distance)


def sampler_for(question: Question) -> GuidedSampler:
    kinds = {"guided": GuidedSampler, "grid": GridSampler}
    return kinds.get(question.sampler, DelegatingSampler)(question)
