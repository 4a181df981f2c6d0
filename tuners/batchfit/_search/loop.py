"""The search itself: plan, measure and record, as an Optuna study driven by ask and tell."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import optuna
from optuna.trial import TrialState

from batchfit._errors import JobError
from batchfit._records.trial import Purpose, StopReason, Trial
from batchfit._search import planner
from batchfit._search.bench import Bench, Point, Stop
from batchfit._search.forecast import Forecast
from batchfit._search.history import PASSED, History
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.planner import Plan
from batchfit._search.pruner import HopelessPruner
from batchfit._search.question import Question
from batchfit._search.sampler import sampler_for
from batchfit._search.schedule import TrialRunner
from batchfit._search.study import constraints, frozen
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure


@dataclass(frozen=True)
class Outcome:
    """How a search ended."""

    history: History
    stop_reason: StopReason
    answer: Point | None
    confirmed: bool
    # Each failed trial's own error, by trial number.
    failures: dict[int, Failure]
    error: JobError | None


class Search:
    """The study, and the trials that it has been told of. It goes on from the `earlier` ones."""

    def __init__(
        self,
        bench: Bench,
        question: Question,
        on_trial: Callable[[Trial], None] = lambda trial: None,
        earlier: Sequence[Trial] = (),
    ) -> None:
        self._bench = bench
        self._question = question
        self._on_trial = on_trial
        self._trials = list(earlier)
        self._failures = {t.number: Failure(t.status, t.message or "") for t in earlier}
        self._kills: Counter[Point] = Counter()
        self._objective = OBJECTIVES[question.objective]
        self._sampler = sampler_for(question)
        pruner = HopelessPruner(lambda: self._runner.forecast())
        self._error: JobError | None = None
        self._is_hurried = False
        with _quiet_optuna():
            self._study = optuna.create_study(
                direction="maximize", sampler=self._sampler, pruner=pruner
            )
        for trial in earlier:
            excess = constraints(trial, question.memory_budget, question.limits)
            value = self._objective.value(trial)
            self._study.add_trial(frozen(trial, value, self._sampler.space, excess))

    def explore(self) -> Plan | StopReason:
        """Runs trials until there is a winner, and returns the plan to confirm it."""
        return self._run(lambda step: step.purpose in ("search", "finalist"))

    def confirm(self, explored: Plan | StopReason) -> Outcome:
        """Confirms the winner beside the baseline. If it fails, the search goes on below it."""
        reason = self._run(lambda step: True) if isinstance(explored, Plan) else explored
        assert not isinstance(reason, Plan)
        forecast = self._forecast()
        answer = None if self._error else planner.answer(forecast)
        is_confirmed = answer in planner.confirmed(forecast)
        return Outcome(forecast.history, reason, answer, is_confirmed, self._failures, self._error)

    def _run(self, belongs: Callable[[Plan], bool]) -> Plan | StopReason:
        try:
            while isinstance(step := self._sampler.plan(now := self._forecast()), Plan):
                self._is_hurried |= step.is_hurried
                if not belongs(step):
                    return step
                asked = self._study.ask(self._sampler.space)
                self._tell(asked, self._measure(asked, step.purpose, now))
        except (Stop, KeyboardInterrupt) as stop:
            # An unfinished trial says nothing about its point, so it leaves no record.
            return stop.reason if isinstance(stop, Stop) else "cancelled"
        except JobError as error:
            self._error = error
            return "failed"
        return "time_limit" if self._is_hurried else step

    def _forecast(self) -> Forecast:
        return Forecast(History(tuple(self._trials), self._question), self._bench.elapsed())

    def _measure(self, asked: optuna.Trial, purpose: Purpose, before: Forecast) -> Trial:
        point = self._sampler.point(asked.params)
        while True:
            self._runner = TrialRunner(self._bench, asked, point, purpose, before)
            try:
                self._runner.run()
                return self._runner.finish()
            except Failure as failure:
                self._kills[point] += failure.status == KILLED
                if failure.status != KILLED or self._kills[point] > self._question.policy.max_kills:
                    self._failures[len(self._trials)] = failure
                    status = _status_of(failure, point, before.history)
                    return self._runner.finish(status=status, message=failure.message)

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        self._trials.append(trial)
        question = self._question
        for name, excess in constraints(trial, question.memory_budget, question.limits).items():
            asked.set_constraint(name, excess)
        if trial.status == "pruned":
            self._study.tell(asked, state=TrialState.PRUNED)
        else:
            self._study.tell(asked, self._objective.value(trial) or 0.0)
        self._on_trial(trial)
        if (failure := self._failures.get(trial.number)) and failure.code:
            raise job_error(failure)


def _status_of(failure: Failure, point: Point, history: History) -> str:
    if failure.status != POSSIBLY_OOM:
        return "oom" if failure.status == KILLED else failure.status
    own = history.variants[point.variant].trials
    smaller = (trial for trial in own if trial.batch_size < point.batch_size)
    return "oom" if any(trial.status in PASSED for trial in smaller) else "error"


def job_error(failure: Failure, code: str = "model_error") -> JobError:
    details = f"\n\n{failure.traceback}" if failure.traceback else ""
    return JobError(failure.code or code, (failure.message + details).rstrip())


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
