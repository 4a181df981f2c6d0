"""Runs the search as an Optuna study."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import optuna

from batchfit._errors import JobError
from batchfit._records.trial import StopReason, Trial
from batchfit._search import planner
from batchfit._search.bench import Bench, Point, Question, Stop
from batchfit._search.forecast import Outlook
from batchfit._search.history import PASSED, point_of
from batchfit._search.pruner import HopelessPruner
from batchfit._search.sampler import RECORD, DelegatingSampler, GuidedSampler, records
from batchfit._search.schedule import Visit
from batchfit._search.terms import constraints, frozen, value_of
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure

MAX_KILLS = 2


@dataclass(frozen=True)
class Outcome:
    outlook: Outlook
    stop_reason: StopReason
    answer: Point | None
    confirmed: bool
    # Each failed trial's own error, by trial number.
    failures: dict[int, Failure]
    error: JobError | None


def search(
    bench: Bench,
    question: Question,
    on_trial: Callable[[Trial], None] | None = None,
    earlier: Sequence[Trial] = (),
) -> Outcome:
    """`earlier` are the trials of a search that was cut off; this one goes on from them."""
    with _quiet_optuna():
        return _Search(bench, question, on_trial).run(earlier)


class _Search:
    def __init__(
        self, bench: Bench, question: Question, on_trial: Callable[[Trial], None] | None
    ) -> None:
        self._bench = bench
        self._question = question
        self._on_trial = on_trial
        kind = GuidedSampler if question.spec.sampler == "guided" else DelegatingSampler
        self._sampler = kind(question, bench.elapsed)
        pruner = HopelessPruner(self._sampler.outlook)
        self._study = optuna.create_study(
            direction="maximize", sampler=self._sampler, pruner=pruner
        )
        self._failures: dict[int, Failure] = {}
        self._kills: Counter[Point] = Counter()
        self._error: JobError | None = None

    def run(self, earlier: Sequence[Trial]) -> Outcome:
        question = self._question
        for record in earlier:
            attributes = {RECORD: record}
            self._study.add_trial(
                frozen(
                    record, self._sampler.space, question.memory_budget, question.spec, attributes
                )
            )
            self._failures[record.number] = Failure(record.status, record.message or "")
        try:
            self._sampler.advance(self._study)
            if self._sampler.stop_reason is None:
                self._study.optimize(self._objective)
        except KeyboardInterrupt:
            self._sampler.stop_reason = "cancelled"
        outlook = self._sampler.outlook(self._study)
        answer = None if self._error else planner.answer(outlook)
        is_confirmed = answer in planner.confirmed(outlook)
        reason = self._sampler.stop_reason or "converged"
        return Outcome(outlook, reason, answer, is_confirmed, self._failures, self._error)

    def _objective(self, trial: optuna.Trial) -> float:
        sizes, start = self._question.sizes, self._bench.elapsed()
        record = Trial(
            number=len(records(self._study)),
            batch_size=trial.suggest_int("batch_size", sizes.low, sizes.high, log=True),
            dtype=trial.suggest_categorical("dtype", self._sampler.dtypes),
            device=self._question.device,
            device_name=self._question.device_name,
            runtime=self._question.spec.runtime,
            purpose=self._sampler.purpose,
        )
        visit = Visit(self._bench, trial, record, partial(self._sampler.outlook, self._study))
        changes: dict[str, object] = {}
        try:
            visit.run()
        except Failure as failure:
            if failure.status == KILLED and self._kills[point_of(record)] < MAX_KILLS:
                self._kills[point_of(record)] += 1
                trial.set_user_attr(RECORD, None)
                raise optuna.TrialPruned from None
            changes = self._describe(failure, record)
        except (Stop, KeyboardInterrupt) as stop:
            # An unfinished trial says nothing about its point, so it leaves no record.
            self._sampler.stop_reason = stop.args[0] if isinstance(stop, Stop) else "cancelled"
            trial.set_user_attr(RECORD, None)
            raise optuna.TrialPruned from None
        changes["elapsed_seconds"] = self._bench.elapsed() - start
        record = visit.record.model_copy(update=changes)
        trial.set_user_attr(RECORD, record)
        for name, excess in constraints(record, self._question.memory_budget, self._question.spec):
            trial.set_constraint(name, excess)
        if self._on_trial:
            self._on_trial(record)
        if record.status == "pruned":
            raise optuna.TrialPruned
        return value_of(record, self._question.spec) or 0.0

    def _describe(self, failure: Failure, record: Trial) -> dict[str, object]:
        self._failures[record.number] = failure
        status = "oom" if failure.status == KILLED else failure.status
        if status == POSSIBLY_OOM:
            passed = (t for t in records(self._study) if t.status in PASSED)
            smaller = any(
                t.dtype == record.dtype and t.batch_size < record.batch_size for t in passed
            )
            status = "oom" if smaller else "error"
        if failure.code:
            self._error = job_error(failure)
            self._sampler.stop_reason = "failed"
        return {"status": status, "message": failure.message}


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
