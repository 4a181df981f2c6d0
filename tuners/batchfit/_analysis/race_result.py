"""From a finished race to the answer's figures and warnings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import median_high
from typing import Any

from batchfit._analysis.learning_sentence import learning_sentence
from batchfit._records.base import Message
from batchfit._records.learning import Learning, Role
from batchfit._records.recommendation import Recommendation, Verdict
from batchfit._records.trial import Trial
from batchfit._search.racing import judging, length, losses, planner
from batchfit._search.racing.curves import curves_of
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import RaceSetup
from batchfit._search.racing_policy import RACE
from batchfit._units import counted

# What the survey would say of a throughput answer. The race trains with the loader.
_NOT_FOR_A_RACE = ("recipe_change", "unconfirmed", "time_limit", "input_not_measured")
_FEW_STEPS = 50


class RaceResult:
    """What a race's trials support."""

    def __init__(self, trials: Sequence[Trial], race_setup: RaceSetup) -> None:
        self.race_setup, self.race_history = race_setup, (race_history := RaceHistory(trials))
        self.result = judging.judge(race_history, race_setup)
        self.has_fallen = race_history.has_fallen
        self.answer = self.result.answer if self.has_fallen else race_setup.baseline
        self.is_confirmed = len(race_history.repeats(self.answer)) >= RACE.least_repeats
        self.is_whole = self.has_fallen and planner.has_rival(race_history, race_setup)
        if self.is_whole:
            leaders = judging.finalists(race_history, race_setup)[:3]
            steady = (own for own in leaders if race_history.mean_score(own) < math.inf)
            counts = (len(race_history.repeats(setting)) for setting in steady)
            self.is_whole = min(counts, default=0) >= RACE.least_repeats

    @property
    def verdict(self) -> Verdict:
        if self.answer != self.race_setup.baseline:
            return "use"
        is_steady = (
            self.race_history.runs(self.answer)
            and self.race_history.mean_score(self.answer) < math.inf
        )
        return "keep" if self.is_whole and is_steady else "inconclusive"

    def applied_to(self, best: Recommendation) -> Recommendation:
        """`best` has the survey's figures for that size, and a script's own accumulation."""
        race_setup, needed = self.race_setup, None
        if self.verdict == "inconclusive":
            seconds = self.race_history.seconds * (1 if self.has_fallen else 4)
            needed = max(
                length.seconds_needed(race_setup, seconds), 2 * race_setup.question.deadline
            )
        count = self.answer.batch.accumulation
        best = best._replace(
            accumulation_steps=count * best.accumulation_steps,
            steps_per_epoch=best.steps_per_epoch and math.ceil(best.steps_per_epoch / count),
            learning_rate=self.answer.learning_rate if self.has_fallen else None,
            learning=self._learning(),
            verdict=self.verdict,
            seconds_needed=needed,
            confirmed=self.is_confirmed,
        )
        return best._replace(reason=learning_sentence(best, self.result, race_setup))

    def warnings(
        self, best: Recommendation, others: Sequence[Message], weights: str | None
    ) -> list[Message]:
        kept = [warning for warning in others if warning.code not in _NOT_FOR_A_RACE]
        return list(dict.fromkeys([*self._own_warnings(best, weights), *kept]))

    def _learning(self) -> Learning:
        race_history, baseline, paired_gains = (
            self.race_history,
            self.race_setup.baseline,
            self.result.paired_gains,
        )
        runs = race_history.evidence(self.answer)
        fields: dict[str, Any] = {}
        roles: dict[Role, Any] = {"baseline": baseline}
        target = None
        if self.has_fallen:
            roles |= {"tuned_baseline": self.result.tuned}
            roles |= {"answer": self.answer} if self.verdict != "inconclusive" else {}
            target = self._target()
        if (gain := paired_gains.get((self.answer, baseline))) and gain.is_exact:
            fields |= {"speedup": gain.speedup, "speedup_interval": gain.interval}
        if (part := paired_gains.get((self.answer, self.result.tuned))) and part.is_exact:
            fields["batch_size_speedup"] = part.speedup
            fields["batch_size_speedup_interval"] = part.interval
        curves = curves_of(race_history, roles, target)
        times = dict(zip(race_history.first, (c.seconds_to_target for c in curves), strict=True))
        warmups = [run.warmup_steps for run in runs if run.warmup_steps is not None]
        return Learning(
            race_seconds=race_history.seconds,
            held_out_samples=runs[0].held_out_samples if runs else None,
            start_loss=race_history.start_loss,
            target_loss=target,
            seconds_to_target=times.get(self.answer),
            baseline_seconds_to_target=times.get(baseline),
            baseline_learning_rate=baseline.learning_rate,
            warmup_steps=median_high(warmups) if warmups and self.has_fallen else None,
            curves=curves,
            **fields,
        )

    def _target(self) -> float | None:
        """One that both the answer and the baseline reached. If the baseline is too slow for that,
        one that its best rate reached, or else the answer's own lowest."""
        baseline, paired_gains = self.race_setup.baseline, self.result.paired_gains
        rivals = [own for own, other in paired_gains if other == baseline]
        closest = min(rivals, key=self.race_history.mean_score, default=baseline)
        ours = closest if self.answer == baseline else self.answer
        for found in map(paired_gains.get, ((ours, baseline), (self.answer, self.result.tuned))):
            if found and found.is_exact:
                return found.target
        lowest = max(map(losses.final_loss, self.race_history.evidence(self.answer)))
        return lowest if lowest < (self.race_history.start_loss or 0) else None

    def _own_warnings(self, best: Recommendation, weights: str | None) -> Iterator[Message]:
        race_setup, question = self.race_setup, self.race_setup.question
        if self.has_fallen and not self.is_whole:
            cause = "The race ended before its rivals had all been run and repeated."
            yield Message(code="time_limit", message=f"{cause} Raise `limits.time`.")
        if race_setup.is_rate_assumed:
            cause = f"The baseline ran at an assumed rate of {race_setup.baseline.learning_rate:g}."
            fix = "Set `baseline.learning_rate` to compare with yours."
            yield Message(code="learning_rate_assumed", message=f"{cause} {fix}")
        if weights == "random":
            fix = "To fine-tune, set `model.args.pretrained: true`."
            message = f"The race began from random weights. {fix}"
            yield Message(code="learning_from_scratch", message=message)
        runs = self.race_history.evidence(self.answer)
        steps = median_high([run.points[-1].steps for run in runs if run.points] or [0])
        if self.has_fallen and 0 < steps < _FEW_STEPS:
            cause = f"A run held only {counted(steps, 'update')}, which flatters small batches."
            yield Message(code="learning_brief", message=f"{cause} Raise `limits.time`.")
        samples = steps * best.batch_size * best.accumulation_steps
        epochs = samples / (question.dataset_size or math.inf)
        if epochs > 1.1 and not race_setup.dry_run.owns_loop:
            yield Message(
                code="learning_training_loss",
                message=f"The race went {epochs:.1f} times through the script's data, so its later "
                "losses are on samples that were learnt from. Check your validation loss.",
            )
