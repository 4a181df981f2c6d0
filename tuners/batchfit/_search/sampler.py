"""Our Optuna samplers. Both read the study's trials and keep nothing else that matters."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from batchfit._errors import JobError
from batchfit._records.trial import Purpose, StopReason, Trial
from batchfit._search import exploring
from batchfit._search.bench import Point, Question
from batchfit._search.forecast import Outlook
from batchfit._search.history import History
from batchfit._search.planner import Plan, plan

RECORD = "batchfit"
_DELEGATED_TRIALS = 30


def records(study: optuna.Study) -> list[Trial]:
    trials = study.get_trials(deepcopy=False)
    return [trial.user_attrs[RECORD] for trial in trials if trial.user_attrs.get(RECORD)]


def search_space(low: int, high: int, dtypes: Sequence[str]) -> dict[str, BaseDistribution]:
    return {
        "batch_size": IntDistribution(low, high, log=True),
        "dtype": CategoricalDistribution(tuple(dtypes)),
    }


class GuidedSampler(BaseSampler):
    """Measures where the expected gain is worth the time, and stops the study when it is not."""

    def __init__(self, question: Question, elapsed: Callable[[], float]) -> None:
        self._question = question
        self._elapsed = elapsed
        self.dtypes = tuple(dict.fromkeys((*question.dtypes, question.baseline.dtype)))
        self.space = search_space(question.sizes.low, question.sizes.high, self.dtypes)
        self._plan: Plan | None = None
        self._point: Point | None = None
        self._was_hurried = False
        self.purpose: Purpose = "search"
        self.stop_reason: StopReason | None = None

    def outlook(self, study: optuna.Study) -> Outlook:
        return Outlook(History(records(study), self._question), self._elapsed())

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        assert self._plan is not None
        self._point = self._pick(study, trial, self._plan)
        self.purpose = self._plan.purpose

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        assert self._point is not None
        return self._point._asdict()

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise ValueError(f"this sampler knows batch_size and dtype, not {param_name}")

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        if state != TrialState.FAIL and self.stop_reason is None:
            self.advance(study)
        if self.stop_reason is not None:
            study.stop()

    def advance(self, study: optuna.Study) -> None:
        step = plan(self.outlook(study), self._explore)
        if isinstance(step, Plan):
            self._plan = step
            self._was_hurried |= step.is_hurried
        else:
            self.stop_reason = "time_limit" if self._was_hurried else step

    def _explore(self, outlook: Outlook) -> list[Point]:
        if self._question.spec.objective == "largest":
            return exploring.for_largest(outlook)
        if self._question.spec.objective == "energy":
            return exploring.for_energy(outlook)
        return exploring.for_throughput(outlook)

    def _pick(self, study: optuna.Study, trial: FrozenTrial, step: Plan) -> Point:
        return step.points[0]


class DelegatingSampler(GuidedSampler):
    """Lets one of Optuna's samplers explore. Its proposal moves to the nearest point that is
    allowed, untried and below every known ceiling; the other phases are the guided ones."""

    def __init__(self, question: Question, elapsed: Callable[[], float]) -> None:
        super().__init__(question, elapsed)
        name, seed, sizes = question.spec.sampler, question.spec.seed, question.sizes
        steps_per_octave = 1 if name == "grid" else 4
        powers = range(sizes.high.bit_length() * steps_per_octave + 1)
        lattice = {sizes.at_most(round(2 ** (power / steps_per_octave))) for power in powers} - {0}
        self._lattice = sorted({n if n < 32 else sizes.rounded_down(n) for n in lattice})
        self._inner: BaseSampler
        # GridSampler numbers its points by trial, so it walks through a study of its own.
        self._grid: optuna.Study | None = None
        self._grid_left = len(self._lattice) * len(self.dtypes)
        if name == "grid":
            grid: dict[str, Any] = {"batch_size": self._lattice, "dtype": self.dtypes}
            self._grid = optuna.create_study(sampler=optuna.samplers.GridSampler(grid, seed))
        elif name == "gp":
            if importlib.util.find_spec("torch") is None:
                message = "Optuna's gp sampler needs torch; install it, or use another sampler"
                raise JobError("missing_extra", message)
            self._inner = optuna.samplers.GPSampler(seed=seed)
        elif name == "tpe":
            self._inner = optuna.samplers.TPESampler(seed=seed)
        else:
            self._inner = optuna.samplers.RandomSampler(seed)

    def _explore(self, outlook: Outlook) -> list[Point]:
        history = outlook.history
        searched = sum(trial.purpose == "search" for trial in history.trials)
        if self._grid is None and searched >= _DELEGATED_TRIALS:
            return []
        return [
            Point(size, dtype)
            for dtype in history.live_dtypes
            for size in self._lattice
            if history.tracks[dtype].floor <= size < history.tracks[dtype].ceiling
            and not history.visits(Point(size, dtype))
        ]

    def _pick(self, study: optuna.Study, trial: FrozenTrial, step: Plan) -> Point:
        if step.purpose != "search" or len(step.points) == 1:
            return step.points[0]
        if self._grid is not None:
            while self._grid_left:
                self._grid_left -= 1
                if (point := Point(**self._grid.ask(self.space).params)) in step.points:
                    return point
            return step.points[0]
        relative = self._inner.infer_relative_search_space(study, trial)
        params = self._inner.sample_relative(study, trial, relative)
        for name, distribution in self.space.items():
            if name not in params:
                params[name] = self._inner.sample_independent(study, trial, name, distribution)
        size, dtype = params["batch_size"], params["dtype"]
        return min(
            step.points, key=lambda p: (p.dtype != dtype, abs(math.log(p.batch_size / size)))
        )
