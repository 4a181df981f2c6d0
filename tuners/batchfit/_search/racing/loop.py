"""The race itself: plan, train and record, as an Optuna study driven by ask and tell."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import optuna

from batchfit._records.base import LARGEST_NUMBER
from batchfit._records.learning import LossPoint, TrainingRun
from batchfit._records.trial import StopReason, Trial
from batchfit._search.bench import Exhausted, Stop
from batchfit._search.loop import job_error, quiet_optuna
from batchfit._search.racing import planner, study
from batchfit._search.racing.length import Length, length_for
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import Candidate, RaceSetup, TrainingBench
from batchfit._search.racing_policy import RACE
from batchfit._units import format_bytes
from batchfit_probe.protocol.messages import KILLED, POSSIBLY_OOM, Failure
from batchfit_probe.protocol.race_messages import RunPlan, Trained


class Race:
    """`trials` are all of the job's so far, and the race's own are added to them."""

    _record: Trial
    _run: TrainingRun
    _leader: TrainingRun | None

    def __init__(
        self,
        bench: TrainingBench,
        race_setup: RaceSetup,
        trials: Sequence[Trial],
        on_trial: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        self.trials = list(trials)
        self._bench, self._race_setup, self._on_trial = bench, race_setup, on_trial
        pruner = study.BehindPruner(lambda: (self._run, self._leader))
        with quiet_optuna():
            self._study = optuna.create_study(direction="minimize", pruner=pruner)
        study.add_trials(self._study, trials)

    def run(self) -> StopReason:
        """Raises a `JobError` where no other setting could help."""
        try:
            while True:
                remaining = (1 - RACE.spare_share) * self._race_setup.question.deadline
                remaining -= self._bench.elapsed()
                length = length_for(self.trials, self._race_setup, remaining)
                race_history = RaceHistory(self.trials, length.seconds)
                if not (setting := planner.next_run(race_history, self._race_setup, remaining)):
                    return "converged"
                self._trial(setting, length, race_history)
        except Stop as stop:
            return stop.reason
        except KeyboardInterrupt:
            return "cancelled"

    def _trial(self, setting: Candidate, length: Length, race_history: RaceHistory) -> None:
        self._study.enqueue_trial(study.parameters(setting))
        asked, started = self._study.ask(study.SPACE), self._bench.elapsed()
        self._begin(setting, length, race_history)
        try:
            with contextlib.suppress(Exhausted):
                self._train(setting, length, asked)
            if not self._run.points and not self._run.diverged:
                fix = "give it more epochs, steps or data"
                raise Failure("unsupported", f"the script ends within one update; {fix}")
        except Failure as failure:
            status = "oom" if failure.status in (KILLED, POSSIBLY_OOM) else failure.status
            self._update(status=status, message=failure.message)
            if failure.code or (setting == self._race_setup.baseline and not self._run.points):
                raise job_error(failure) from None
        except (Stop, KeyboardInterrupt) as stop:
            is_late = isinstance(stop, Stop) and stop.reason == "time_limit"
            message = "stopped to keep within the time limit" if is_late else "cancelled"
            self._update(status="interrupted", message=message)
            raise
        finally:
            remarks = self._bench.take_remarks()._asdict()
            self._update(training=self._run, elapsed_seconds=self._bench.elapsed() - started)
            self._update(**remarks)
            self.trials.append(self._record)
            state, value = study.ending(self._record)
            self._study.tell(asked, value, state)
            self._on_trial(self._record)

    def _begin(self, setting: Candidate, length: Length, race_history: RaceHistory) -> None:
        question, repeat = self._race_setup.question, len(race_history.runs(setting))
        self._record = Trial(
            number=len(self.trials),
            batch_size=setting.batch.size,
            dtype=question.baseline.dtype,
            learning_rate=setting.learning_rate,
            device=question.device,
            device_name=question.device_name,
            purpose="race",
        )
        self._run = TrainingRun(
            race_seconds=length.seconds,
            repeat=repeat,
            accumulation_steps=setting.batch.accumulation,
            held_out_samples=length.held_out,
        )
        may_stop = not repeat and race_history.has_fallen
        self._leader = race_history.runs(race_history.leader)[0] if may_stop else None

    def _train(self, setting: Candidate, length: Length, asked: optuna.Trial) -> None:
        plan = RunPlan(
            setting.batch.size,
            self._record.dtype,
            setting.batch.accumulation,
            setting.learning_rate,
            RACE.warmup_share * length.seconds,
            (self._race_setup.question.seed + 1 + self._run.repeat) % 2**32,
            length.held_out or 0,
            length.batch_size(self._race_setup),
        )
        trained = self._bench.begin_training(plan)
        if not _is_number(start := trained.loss):
            fix = "check the data and the loss, or name another dtype"
            message = f"the loss is not a number before any training; {fix}"
            raise Failure("numerics", message, "numerics")
        self._run = self._run._replace(start_loss=start)
        for share in RACE.checks:
            if trained.seconds >= share * length.seconds:
                continue  # one update has passed two checks
            self._keep(trained := self._bench.train(share * length.seconds))
            is_far_up = trained.loss - start > (RACE.diverged_factor - 1) * abs(start)
            if not _is_number(trained.loss) or (is_far_up and share >= 2 * RACE.warmup_share):
                self._run = self._run._replace(diverged=True)
                self._update(status="pruned", message="diverged")
                return
            asked.report(trained.loss, len(self._run.points) - 1)
            if asked.should_prune():
                self._update(status="pruned", message="far behind the leader")
                return

    def _keep(self, trained: Trained) -> None:
        if _is_number(trained.loss):
            point = LossPoint(seconds=trained.seconds, steps=trained.steps, loss=trained.loss)
            points = (*self._run.points, point)
            self._run = self._run._replace(points=points, warmup_steps=trained.warmup_steps)
        self._update(peak_memory_bytes=(peak := trained.peak_memory_bytes))
        target = self._race_setup.question.memory_target
        is_larger = self._record.batch_size > self._race_setup.baseline.batch.size
        if is_larger and peak and peak > target:
            found = f"needs {format_bytes(peak)}; {format_bytes(target)} may be used"
            raise Failure("over_budget", found)

    def _update(self, **changes: Any) -> None:
        self._record = self._record._replace(**changes)


def _is_number(loss: float) -> bool:
    return abs(loss) < LARGEST_NUMBER
