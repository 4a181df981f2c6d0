"""When to take the program to its end, and the trial that does."""

from __future__ import annotations

import math
from typing import cast

from batchfit._records.whole_run import WholeRun
from batchfit._search import ending
from batchfit._search.bench import Point, WholeProgram
from batchfit._search.forecast import Forecast
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.option_kinds import changes_loader
from batchfit._search.plan import Plan
from batchfit._search.schedule import TrialRunner
from batchfit_probe.protocol.messages import Failure


def first_run(forecast: Forecast) -> Plan | None:
    """At the user's own setting, as soon as that has worked: it tells what bounds the others."""
    history, baseline = forecast.history, forecast.question.baseline
    if not history.whole_runs.is_wanted or history.whole_runs.own:
        return None
    is_due = forecast.question.knows_baseline and history.evidence(baseline)
    return Plan("whole_run", [baseline]) if is_due else None


def unchecked_winner(forecast: Forecast) -> Point | None:
    """The point that would be the answer if its whole run held."""
    runs = forecast.history.whole_runs
    if not runs.is_wanted or forecast.history.has_confirmed:
        return None
    admitted = OBJECTIVES[forecast.question.objective].admitted(forecast)
    hopeful = [point for point in admitted if not runs.at(point) or runs.vouches_for(point)]
    point = hopeful and ending.winner(forecast, hopeful)
    return point if point and not runs.at(point) else None


def next_run(forecast: Forecast) -> Plan | None:
    attempts = [run for run in forecast.history.whole_runs.attempts if not run.resumed]
    point = unchecked_winner(forecast)
    if not point or len(attempts) >= forecast.policy.max_whole_runs:
        return None
    is_affordable = forecast.whole_run_cost(point) + forecast.cost(point, 1) < forecast.remaining
    rate = OBJECTIVES[forecast.question.objective].learning_rate(forecast, point)
    return Plan("whole_run", [point], learning_rate=rate) if is_affordable else None


class WholeRunRunner(TrialRunner):
    """It times no steps."""

    def run(self) -> None:
        question, policy, before = self._question, self._policy, self._before
        seconds = max(
            policy.whole_run_share * question.deadline,
            policy.overrun_factor * before.whole_run_cost(self._point),
        )
        with self._bench.until(question.deadline):
            found = cast(WholeProgram, self._bench).run_to_end(
                self._point,
                self._accumulation,
                self._record.learning_rate,
                min(seconds, policy.whole_run_remaining_share * before.remaining),
            )
        self._update(**found._asdict(), reserved_memory_bytes=self._bench.reserved_bytes())
        self._require_memory_within(question.memory_target)
        if changes_loader(self._point):
            self._require_shorter(found.whole_run)

    def _require_shorter(self, run: WholeRun) -> None:
        """Workers start anew in each epoch, which the timed steps do not show."""
        before, baseline = self._before, self._question.baseline
        own = before.history.whole_runs.own and before.history.whole_runs.own.whole_run
        if not (own and own.total_samples and before.history.can_answer(baseline)):
            return
        ours, theirs = (
            each.other_seconds + own.total_samples / math.exp(before.log_rate(point))
            for each, point in ((run, self._point), (own, baseline))
        )
        if ours >= theirs:
            cause = "starting the workers for each epoch takes longer than they save"
            raise Failure("unsupported", cause)
