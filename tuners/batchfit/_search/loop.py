"""The search itself: plan, measure and record, as an Optuna study driven by ask and tell."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import optuna
from optuna.trial import TrialState

from batchfit._errors import JobError
from batchfit._records.recommendation import Verdict
from batchfit._records.trial import StopReason, Trial
from batchfit._search import ending
from batchfit._search.bench import Bench, DataEnded, Point, Stop
from batchfit._search.ending import Answer
from batchfit._search.forecast import Forecast
from batchfit._search.generating import GenerationRunner
from batchfit._search.history import DOUBTFUL, LONG, PASSED, History
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.outlook import Outlook, outlook
from batchfit._search.plan import Plan
from batchfit._search.pruner import HopelessPruner
from batchfit._search.question import Question
from batchfit._search.running_to_end import WholeRunRunner
from batchfit._search.sampler import sampler_for
from batchfit._search.schedule import TrialRunner
from batchfit._search.study import constraints, frozen, point_of
from batchfit._search.testing_training import TrainingTestRunner
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure

_RUNNERS: dict[str, type[TrialRunner]] = {
    "whole_run": WholeRunRunner,
    "training_test": TrainingTestRunner,
}


@dataclass(frozen=True)
class Outcome:
    """How a search ended."""

    history: History
    stop_reason: StopReason
    answer: Answer | None
    verdict: Verdict | None
    # For an inconclusive search, a guess at the time limit that it needs.
    seconds_needed: float | None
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
        on_outlook: Callable[[Outlook], None] | None = None,
    ) -> None:
        self._on_outlook = on_outlook
        self._bench = bench
        self._question = question
        self._on_trial = on_trial
        self._trials = list(earlier)
        self._failures = {t.number: Failure(t.status, t.message or "") for t in earlier}
        self._objective = OBJECTIVES[question.objective]
        self._sampler = sampler_for(question)
        pruner = HopelessPruner(lambda: self._runner.forecast())
        self._error: JobError | None = None
        self._stop: StopReason | None = None
        with quiet_optuna():
            self._study = optuna.create_study(
                direction="maximize", sampler=self._sampler, pruner=pruner
            )
        for trial in earlier:
            excess = constraints(trial, question.memory_budget, question.limits)
            value = self._objective.value(trial)
            self._study.add_trial(frozen(trial, value, self._sampler.space, excess))

    def explore(self) -> Plan | StopReason:
        """Runs trials until there is a winner, and returns the plan to confirm it."""
        return self._run(lambda step: step.purpose not in LONG)

    def confirm(self, explored: Plan | StopReason) -> Outcome:
        """Confirms the winner beside the baseline. If it fails, the search goes on below it."""
        reason = self._run(lambda step: True) if isinstance(explored, Plan) else explored
        assert not isinstance(reason, Plan)
        forecast = self._forecast()
        answer = None if self._error else ending.answer(forecast)
        verdict = answer and ending.verdict(forecast, answer, reason != "converged")
        needed = None
        if verdict == "inconclusive":
            needed = forecast.seconds_needed(has_explored=not ending.has_barely_begun(forecast))
            if reason != "cancelled":  # the limit has proved too short, whatever the forecast says
                needed = max(needed, 2 * forecast.question.deadline)
        failures, error = self._failures, self._error
        return Outcome(forecast.history, reason, answer, verdict or None, needed, failures, error)

    def _run(self, belongs: Callable[[Plan], bool]) -> Plan | StopReason:
        try:
            while isinstance(step := self._sampler.plan(now := self._forecast()), Plan):
                if not belongs(step):
                    return step
                if self._on_outlook:
                    self._on_outlook(outlook(now, step))
                asked = self._study.ask(self._sampler.space)
                self._tell(asked, self._measure(asked, step, now))
                if self._stop:
                    return self._stop
        except KeyboardInterrupt:
            return "cancelled"
        except JobError as error:
            self._error = error
            return "failed"
        return step

    def _forecast(self) -> Forecast:
        return Forecast(History(tuple(self._trials), self._question), self._bench.elapsed())

    def _measure(self, asked: optuna.Trial, plan: Plan, before: Forecast) -> Trial:
        point = point_of(asked.params)
        kind = GenerationRunner if self._question.abilities.generates else TrialRunner
        kind = _RUNNERS.get(plan.purpose, kind)
        self._runner = runner = kind(self._bench, asked, point, plan, before)
        try:
            runner.run()
        except Failure as failure:
            self._failures[len(self._trials)] = failure
            status = _status_of(failure, point, before.history)
            # On an interrupted trial, `hurried` means that it was stopped to save time.
            late = {"hurried": False} if status == "interrupted" else {}
            data_ended = isinstance(failure, DataEnded)
            return runner.finish(
                status=status, message=failure.message, data_ended=data_ended, **late
            )
        except (Stop, KeyboardInterrupt) as stop:
            reason = stop.reason if isinstance(stop, Stop) else "cancelled"
            is_late = reason == "time_limit"
            if not is_late or self._bench.elapsed() >= self._question.deadline:
                self._stop = reason
            message = "stopped to keep within the time limit" if is_late else "cancelled"
            return runner.finish(status="interrupted", message=message, hurried=is_late)
        return runner.finish()

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        self._trials.append(trial)
        question = self._question
        for name, excess in constraints(trial, question.memory_budget, question.limits).items():
            asked.set_constraint(name, excess)
        if trial.status in ("pruned", "interrupted"):
            self._study.tell(asked, state=TrialState.PRUNED)
        else:
            self._study.tell(asked, self._objective.value(trial) or 0.0)
        self._on_trial(trial)
        failure = self._failures.get(trial.number)
        # What would end the job ends only the option, which is its likely cause.
        if failure and failure.code and (not trial.options or failure.code == "code_changed"):
            raise job_error(failure)
        if trial.purpose == "recheck" and trial.status in DOUBTFUL:
            assert failure is not None
            where = f"batch size {trial.batch_size} in {trial.dtype}"
            cause = job_error(failure).message
            message = f"{where} worked earlier and now fails; fix the cause and tune again: {cause}"
            raise JobError("stopped_working", message)


def _status_of(failure: Failure, point: Point, history: History) -> str:
    if failure.status == KILLED:
        kills = sum(Point.of(t) == point and t.message == failure.message for t in history.current)
        return "interrupted" if kills < history.question.policy.max_kills else "oom"
    if failure.status != POSSIBLY_OOM:
        return failure.status
    own = history.variants.get(point.variant, history.variants[point.variant.plain]).trials
    smaller = (trial for trial in own if trial.batch_size < point.batch_size)
    return "oom" if any(trial.status in PASSED for trial in smaller) else "error"


def job_error(failure: Failure, code: str = "model_error") -> JobError:
    """The message's last paragraph says what to do, so it follows the traceback."""
    cause, *rest = failure.message.rsplit("\n\n", 1)
    parts = (part.rstrip() for part in (cause, failure.traceback or "", *rest))
    return JobError(failure.code or code, "\n\n".join(filter(None, parts)))


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
