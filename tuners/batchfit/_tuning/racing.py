"""The phases of `objective: learning` on an open device: survey, race, analyse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from batchfit._analysis.analysis import Analysis, analyse
from batchfit._analysis.race_result import RaceResult
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._records.base import Message
from batchfit._records.trial import StopReason, Trial
from batchfit._search.bench import Point, Stop
from batchfit._search.ending import Answer
from batchfit._search.gain import gain_of
from batchfit._search.history import History
from batchfit._search.loop import Outcome, Search, job_error
from batchfit._search.question import Question
from batchfit._search.racing.loop import Race
from batchfit._search.racing.race_setup import RaceSetup, TrainingBench
from batchfit._search.racing.setting_up import race_setup_for
from batchfit._tuning.opening import OpenDevice
from batchfit_probe.protocol.messages import Failure


class Racing:
    """The survey sees only its own trials, so this numbers those of both phases."""

    def __init__(
        self,
        opened: OpenDevice,
        racer: TrainingBench,
        spec: Spec,
        question: Question,
        earlier: Sequence[Trial],
        on_trial: Callable[[Trial], None],
    ) -> None:
        self._opened, self._spec, self._question = opened, spec, question
        self._racer = racer
        self._trials, self._on_trial = list(earlier), on_trial

    def run(self) -> Analysis:
        survey, bench = self._survey(), self._racer
        if not survey.answer or survey.stop_reason == "cancelled":
            return self._analyse(replace(survey, answer=None))
        reason: StopReason
        try:
            race_setup = race_setup_for(bench, survey.history, self._spec.baseline)
            reason = Race(bench, race_setup, self._trials, self._record).run()
        except (Stop, KeyboardInterrupt) as stop:
            reason = stop.reason if isinstance(stop, Stop) else "cancelled"
            return self._analyse(replace(survey, answer=None, stop_reason=reason))
        except (Failure, JobError) as error:
            cause = job_error(error) if isinstance(error, Failure) else error
            return self._analyse(replace(survey, answer=None, stop_reason="failed", error=cause))
        return self._conclude(survey, race_setup, reason)

    def _survey(self) -> Outcome:
        # Even an assumed baseline races, so the survey begins there too.
        question = replace(self._question, confirm=False, baseline_source="stated")
        own = (trial for trial in self._trials if trial.purpose != "race")
        earlier = [trial._replace(number=number) for number, trial in enumerate(own)]
        search = Search(self._opened.bench, question, self._record, earlier)
        outcome = search.confirm(search.explore())
        return replace(outcome, history=History(outcome.history.trials, self._question))

    def _record(self, trial: Trial) -> None:
        self._trials.append(trial._replace(number=len(self._trials)))
        self._on_trial(self._trials[-1])

    def _conclude(self, survey: Outcome, race_setup: RaceSetup, reason: StopReason) -> Analysis:
        race = RaceResult(self._trials, race_setup)
        if reason != "cancelled":
            reason = "converged" if race.is_whole else "time_limit"
        history = History(survey.history.trials, race_setup.question)
        point = Point(race.answer.batch.size, race_setup.question.baseline.dtype)
        answer = Answer(point, race.is_confirmed, gain_of(history, point))
        found = self._analyse(replace(survey, history=history, answer=answer, stop_reason=reason))
        assert found.recommendation is not None
        best = self._opened.bench.amended(race.applied_to(found.recommendation))
        is_spoilt = any(warning.code == "code_changed" for warning in found.warnings)
        best = best._replace(confirmed=best.confirmed and not is_spoilt)
        remarks = [
            warning for trial in self._trials if trial.training for warning in trial.warnings
        ]
        others = [*self._replaced_baseline(race_setup), *found.warnings, *remarks]
        warnings = race.warnings(best, others, found.workload.weights if found.workload else None)
        return replace(found, recommendation=best, warnings=warnings)

    def _replaced_baseline(self, race_setup: RaceSetup) -> list[Message]:
        asked, raced = self._question.baseline.batch_size, race_setup.baseline.batch.size
        message = (
            f"Your batch size of {asked} is outside the limits or did not run, so {raced} raced in "
            "its place. Widen the limits to compare with yours."
        )
        is_replaced = asked != raced and self._question.knows_baseline
        return [Message(code="baseline_replaced", message=message)] if is_replaced else []

    def _analyse(self, outcome: Outcome) -> Analysis:
        found = analyse(outcome, self._opened.bench, self._spec, self._opened.neighbours)
        return replace(found, trials=self._trials)
