"""What the tests so far say of each setting."""

from __future__ import annotations

import math
from functools import cached_property
from statistics import fmean

from batchfit._records.same_result import SameResult, TrainingTest
from batchfit._records.trial import Trial
from batchfit._records.whole_run import WholeRun
from batchfit._search.bench import Point, Recipe
from batchfit._search.forecast import Forecast
from batchfit._search.option_kinds import only_computing
from batchfit._search.same_result import losses, vetoes
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit._search.scaling import rounded, scaling_power

_FULL_PRECISION = ("fp64", "fp32", "as-is")


class Evidence:
    """A size that is tested by training is tried at each of its `rates`, until one is as good."""

    def __init__(self, forecast: Forecast) -> None:
        self.forecast, self.history, self.question = forecast, forecast.history, forecast.question
        self.baseline, self.recipe = self.question.baseline, self.question.recipe or Recipe()
        tests = [t for t in self.history.trials if t.training_test and t.status != "interrupted"]
        self.starts = [trial for trial in tests if not test_of(trial).planned_samples]
        longest = max((length_of(test_of(trial)) for trial in tests), default=(0, 0))
        # A job that goes on from another may have time for longer ones.
        self.trainings = [t for t in tests if any(longest) and length_of(test_of(t)) == longest]
        self.own = [trial for trial in self.trainings if Point.of(trial) == self.baseline]

    def growth(self, point: Point) -> float:
        """Its effective batch over the user's own."""
        ours, own = (
            p.batch_size * self.question.accumulation(p.batch_size) for p in (point, self.baseline)
        )
        return ours / own

    def seconds(self, point: Point) -> float:
        """Of the whole run; where its length is unknown, of one sample."""
        rate, trial = math.exp(self.forecast.log_rate(point)), self.history.whole_runs.own
        if not (trial and (run := trial.whole_run) and run.total_samples):
            return 1 / rate
        return run.other_seconds + run.step_factor * run.total_samples / rate

    def same_result(self, point: Point) -> SameResult | None:
        """None unless it is proven."""
        if point != self.baseline and not self.does_no_more(point):
            return None
        if self.keeps_updates(point):
            return SameResult(basis="same_updates")
        if self.why_no_larger_batch and self.growth(point) != 1:
            return None
        if not (runs := self._passed(point)):
            return None
        return SameResult(
            basis="measured",
            samples=test_of(runs[0]).planned_samples,
            loss=fmean(map(self.final_loss, runs)),
            baseline_loss=fmean(self._own_finals),
            runs=len(runs),
        )

    def learning_rate(self, point: Point) -> float | None:
        """The one that it was proven at, unless that is the user's own."""
        runs = [] if self.keeps_updates(point) else self._passed(point)
        return runs[0].learning_rate if runs else None

    def keeps_updates(self, point: Point) -> bool | None:
        """None until it was tested."""
        if self.growth(point) != 1:
            return False
        is_traded = point.batch_size != self.baseline.batch_size
        # The confirmation compares a dtype and its options with fp32, where the bench can.
        if point == self.baseline or (not is_traded and self.question.abilities.checks_numerics):
            return True
        if (tested := self._has_same_start(point)) is not None:
            return tested
        trades = (Point.of(t) for t in self.starts if Point.of(t).variant == self.baseline.variant)
        # If one trade changes the gradient all do, and likewise for a dtype.
        parts = [*(trades if is_traded else ()), point.variant.at(self.baseline.batch_size)]
        return False if any(self._has_same_start(part) is False for part in parts) else None

    def rates(self, point: Point) -> list[float | None]:
        """The likelier rule of scaling first. None is the user's own rate."""
        own, growth = test_of(self.own[0]), self.growth(point)
        if not own.own_learning_rate or growth == 1:
            return [None]
        first = scaling_power(own.optimizer or "")
        is_too_high = first < 1 and growth > SAME_RESULT.most_linear_growth
        powers = (first,) if is_too_high else (first, 1.5 - first)
        return [*(rounded(own.own_learning_rate * growth**power) for power in powers), None]

    def runs(self, point: Point, rate: float | None) -> list[Trial]:
        """A test holds for any workers, which it uses itself where they are known to help."""
        alike = (t for t in self.trainings if only_computing(Point.of(t)) == only_computing(point))
        return [trial for trial in alike if trial.learning_rate == rate]

    def final_loss(self, trial: Trial) -> float:
        """On the scale of the user's own; infinite if it cannot be put on that."""
        factor = 1 if test_of(trial).judging_samples else self.loss_factor(trial)
        return factor * losses.final_loss(test_of(trial)) if factor else math.inf

    def loss_factor(self, trial: Trial) -> float | None:
        """From the first seed's runs, which began with the same samples."""
        alike = (t for t in self.trainings if Point.of(t) == Point.of(trial))
        ours, theirs = test_of(next(alike)), test_of(self.own[0])
        return self._factor(trial.batch_size, ours, theirs)

    def is_as_good(self, runs: list[Trial]) -> bool:
        highest = losses.highest_as_good(test_of(self.own[0]).start_loss or 0, self._own_finals)
        return fmean(map(self.final_loss, runs)) <= highest

    @cached_property
    def why_no_larger_batch(self) -> str | None:
        """What rules out every other effective batch, as a clause."""
        whole_runs = self.history.whole_runs
        own = whole_runs.own and whole_runs.own.whole_run
        if self.question.world_size > self.question.ranks:
            return "a test on one device says little of a batch that several share"
        if whole_runs.is_wanted and not (own and own.total_samples):
            return "the run's length could not be seen"
        if cause := own and vetoes.against_any_batch(own):
            return cause
        larger = [Point.of(t) for t in whole_runs.attempts if self.growth(Point.of(t)) > 1]
        for runs in filter(None, map(self._whole_runs_of, larger)):
            if cause := vetoes.against_larger_batches(*runs):
                return cause
        if any(whole_runs.does_same_work(point) is False for point in larger):
            return "the run counts steps, and no setting was found that shortens it"
        return self.why_no_test

    @cached_property
    def why_no_test(self) -> str | None:
        """What keeps training from proving anything, as a clause."""
        if self.recipe.why_untestable or not self.own:
            return self.recipe.why_untestable
        if failed := next((trial for trial in self.own if trial.status != "ok"), None):
            return f"its learning could not be tested ({_first_line(failed)})"
        finished = (test_of(trial) for trial in self.trainings if trial.status == "ok")
        if any(test.judging_samples and test.judged_loss is None for test in finished):
            return "the loss itself changes with the batch size, so the two cannot be compared"
        return (
            "your own loss did not fall enough in the test to compare them"
            if self.is_flat
            else None
        )

    @cached_property
    def repeats(self) -> int:
        """The runs that each side needs. A program that seeds its own batches repeats itself."""
        is_fixed = len(self.own) > 1 and len({*self._own_finals}) == 1
        return 1 if is_fixed else SAME_RESULT.repeats

    @cached_property
    def is_flat(self) -> bool:
        """Whether the user's own setting has trained, and its loss has not clearly fallen."""
        finals = self._own_finals
        is_judged = bool(finals) and all(map(math.isfinite, finals))
        return is_judged and not losses.has_fallen(test_of(self.own[0]).start_loss or 0, finals)

    @cached_property
    def loss_depends_on_size(self) -> bool:
        """Then it can be compared only on batches of one size."""
        begun = (trial for trial in self.trainings if test_of(trial).start_loss is not None)
        return any(test_of(t).judging_samples or self.loss_factor(t) is None for t in begun)

    @cached_property
    def _own_finals(self) -> list[float]:
        return [losses.final_loss(test_of(trial)) for trial in self.own]

    def has_learnt_as_well(self, point: Point) -> bool:
        return bool(self._passed(point))

    def _passed(self, point: Point) -> list[Trial]:
        if len(self.own) < SAME_RESULT.repeats or self.why_no_test:
            return []
        tried = (self.runs(point, rate) for rate in self.rates(point))
        return next((r for r in tried if len(r) >= self.repeats and self.is_as_good(r)), [])

    def does_no_more(self, point: Point) -> bool:
        """False once its run to the end has shown other work than the user's own, or too
        little gain."""
        if self.veto(point):
            return False
        ours, theirs = self._whole_runs_of(point) or (None, None)
        if not (ours and theirs and theirs.total_samples):
            return True
        seconds = self.seconds(point) + ours.other_seconds - theirs.other_seconds
        seconds *= 1 if self.growth(point) == 1 else SAME_RESULT.least_gain_of_new_batch
        is_shorter = seconds < self.seconds(self.baseline) or not self.history.can_answer(
            self.baseline
        )
        return bool(self.history.whole_runs.does_same_work(point)) and is_shorter

    def veto(self, point: Point) -> str | None:
        """What a run to the end holds against its size, as a clause. What holds against a larger
        effective batch holds against any above it."""
        for other, cause in self._vetoed.items():
            has_grown = 1 < self.growth(other) < self.growth(point)
            is_above = has_grown and point.batch_size > other.batch_size
            if point.batch_size == other.batch_size or is_above:
                return cause
        return None

    @cached_property
    def _vetoed(self) -> dict[Point, str]:
        points = {Point.of(trial) for trial in self.history.whole_runs.attempts}
        others = (point for point in sorted(points) if point.batch_size != self.baseline.batch_size)
        runs = {point: self._whole_runs_of(point) for point in others}
        causes = {point: pair and vetoes.against_this_size(*pair) for point, pair in runs.items()}
        return {point: cause for point, cause in reversed(causes.items()) if cause}

    def _whole_runs_of(self, point: Point) -> tuple[WholeRun, WholeRun] | None:
        """Its own and the user's."""
        runs = self.history.whole_runs
        ours, theirs = (trial and trial.whole_run for trial in (runs.at(point), runs.own))
        return (ours, theirs) if ours and theirs else None

    def failure_in_test(self, point: Point) -> str | None:
        """The error that ended one of its trainings."""
        own = (trial for trial in self.trainings if Point.of(trial) == point)
        return next((_first_line(t) for t in own if t.status in ("error", "crashed")), None)

    def _has_same_start(self, point: Point) -> bool | None:
        trials = {Point.of(trial): trial for trial in self.starts}
        if point == self.baseline or point not in trials or self.baseline not in trials:
            return None
        ours, theirs = test_of(trials[point]), test_of(trials[self.baseline])
        if (error := losses.gradient_error(ours, theirs)) is None:
            # Where no gradient is seen, a dtype is judged by its loss.
            is_own_size = point.batch_size == self.baseline.batch_size
            return is_own_size and self._factor(point.batch_size, ours, theirs) == 1
        is_full = {point.dtype, self.baseline.dtype} <= {*_FULL_PRECISION}
        return error <= SAME_RESULT.same_gradient[not is_full]

    def _factor(self, size: int, ours: TrainingTest, theirs: TrainingTest) -> float | None:
        return losses.factor_between(ours, theirs, size / self.baseline.batch_size)


def length_of(test: TrainingTest) -> tuple[int, int]:
    return test.planned_samples, test.judging_samples


def test_of(trial: Trial) -> TrainingTest:
    assert trial.training_test is not None
    return trial.training_test


def _first_line(trial: Trial) -> str:
    return (trial.message or trial.status).partition("\n")[0].partition(";")[0]
