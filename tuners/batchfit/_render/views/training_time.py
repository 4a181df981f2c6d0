"""How the tests of training are shown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from batchfit._analysis.same_result import grounds
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._render.views.base import View
from batchfit._render.whole_run import changes
from batchfit._search.bench import Point
from batchfit._search.same_result.losses import final_loss


class TrainingTimeView(View):
    """A trial's row has the loss of its test, and the length of its whole run."""

    columns = ("learning_rate", "training_samples", "loss", "run_samples")

    def progress(self, trials: Sequence[Trial]) -> str | None:
        is_testing = bool(trials and trials[-1].training_test)
        return "Testing whether a faster setting learns as well." if is_testing else None

    def cells(self, trial: Trial) -> tuple[float | None, ...]:
        test, run = trial.training_test, trial.whole_run
        loss = final_loss(test) if test else math.inf
        return (
            trial.learning_rate,
            test.planned_samples if test else None,
            loss if loss < math.inf else None,
            run.total_samples if run else None,
        )

    def answer_cells(self, trial: Trial, best: Recommendation | None) -> dict[str, object]:
        names = ("run_seconds", "baseline_run_seconds", "changes", "same_result")
        if best is None or trial.device != best.device or Point.of(trial) != Point.of(best):
            return dict.fromkeys(names)
        before = best.baseline and best.baseline.run_seconds
        why = best.same_result and grounds(best.same_result)
        return dict(zip(names, (best.run_seconds, before, changes(best), why), strict=True))
