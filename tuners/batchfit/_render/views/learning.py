"""How a race is shown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._render import race_rows
from batchfit._render.facts import Fact, Line
from batchfit._render.views.base import View
from batchfit._search.racing.curves import curves_of
from batchfit._search.racing.race_history import RaceHistory


class LearningView(View):
    """Its gain is in time to a loss, so that takes the place of the gain in throughput."""

    columns = ("learning_rate", "training_seconds", "training_steps", "loss")

    def setting_facts(self, best: Recommendation) -> Iterator[Fact]:
        for fact in race_rows.answer_facts(best, best.learning) if best.learning else ():
            yield Fact(
                *fact, in_summary=fact[0] == "Learning rate", leads="batch size" not in fact[0]
            )

    def speed_facts(self, best: Recommendation) -> Iterator[Fact]:
        if not best.learning:
            yield from super().speed_facts(best)

    def sections(self, best: Recommendation) -> dict[str, Iterator[Fact]]:
        facts = race_rows.race_facts(best.learning) if best.learning else ()
        return {"The race": (Fact(*fact) for fact in facts)}

    def table(self, best: Recommendation, most: int | None) -> list[Line] | None:
        if (race := best.learning) is None:
            return None
        table = race_rows.table(race, most)
        lines = [
            Line(text, "" if not curve else "bold green" if "answer" in curve.roles else "cyan")
            for text, curve in table
        ]
        return lines + [Line(note) for note in filter(None, [race_rows.earlier_rival(race)])]

    def loss_chart(
        self, trials: Sequence[Trial], best: Recommendation | None
    ) -> dict[str, object] | None:
        """While the job runs, the curves so far."""
        race, race_history = best and best.learning, RaceHistory(trials)
        if not (curves := race.curves if race else curves_of(race_history, {}, None)):
            return None
        return {
            "start_loss": race.start_loss if race else race_history.start_loss,
            "target_loss": race and race.target_loss,
            "table": race and race_rows.cells(race, None)[0],
            "note": race and race_rows.earlier_rival(race),
            "curves": [
                {**dict(curve), "label": race_rows.label(curve), "remark": race_rows.remark(curve)}
                for curve in curves
            ],
        }

    def progress(self, trials: Sequence[Trial]) -> str | None:
        runs = sum(trial.purpose == "race" for trial in trials)
        return f"Racing batch sizes and learning rates. Runs so far: {runs}." if runs else None

    def cells(self, trial: Trial) -> tuple[float | None, ...]:
        last = trial.training.points[-1] if trial.training and trial.training.points else None
        return trial.learning_rate, *((last.seconds, last.steps, last.loss) if last else [None] * 3)
