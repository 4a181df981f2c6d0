"""What a search is about to do, and how long it is likely to go on."""

from __future__ import annotations

from typing import NamedTuple

from batchfit._search.bench import Abilities
from batchfit._search.forecast import Forecast
from batchfit._search.history import LONG
from batchfit._search.plan import Plan
from batchfit._search.same_result.policy import SAME_RESULT

# The starts of a script that can explore in place, by whether it is tested for learning; and what
# exploring adds otherwise.
_USUAL_STARTS, _EXPLORING_STARTS = (5, 10), 5
# The steps of a job, as a share of its starts where those are slow.
_STEPS_SHARE = 0.3
_USUAL_TESTS = 6


class Outlook(NamedTuple):
    """`seconds_left` is a guess, and never beyond the limit."""

    plan: Plan
    seconds_left: float | None
    # Set where the job's limit cannot cover the starts of its script.
    limit_needed: float | None = None


def outlook(forecast: Forecast, plan: Plan) -> Outlook:
    question = forecast.question
    needed = seconds_for_starts(question.abilities, question.recipe is not None)[1]
    is_short = question.abilities.checking_starts and needed > question.deadline
    return Outlook(plan, _seconds_left(forecast, plan), needed if is_short else None)


def _seconds_left(forecast: Forecast, plan: Plan) -> float | None:
    if not forecast.ranking:
        return None
    history, question, leader = forecast.history, forecast.question, forecast.leader
    if history.has_confirmed:
        return min(forecast.remaining, 2 * forecast.long_run_cost(plan.points[0]))
    seconds = forecast.ending_cost(leader) + forecast.policy.confirm_seconds[0]
    if not (plan.purpose in LONG and history.trials[1:]):
        tests = [trial.elapsed_seconds for trial in history.trials if trial.training_test]
        run = history.whole_runs.own and history.whole_runs.own.whole_run
        guess = SAME_RESULT.time_share * question.deadline
        assumed = SAME_RESULT.assumed_epochs * (question.dataset_size or 0)
        samples = (run and run.total_samples) or assumed
        if samples and question.baseline.variant in forecast.curves:
            whole = samples * forecast.step_seconds(question.baseline)
            guess = min(guess, SAME_RESULT.run_share * whole / question.baseline.batch_size)
        each = sum(tests) / len(tests) if tests else guess / 2 + forecast.costs.new_probe
        seconds += each * max(1, _USUAL_TESTS - len(tests)) * bool(question.recipe)
        trials = max(1, forecast.policy.usual_trials - len(history.timed)) * (not tests)
        seconds += trials * forecast.cost(leader, 2)
    return min(seconds, forecast.remaining)


def seconds_for_starts(abilities: Abilities, tests_learning: bool) -> tuple[int, float]:
    """How often a script usually has to start, and the time limit that covers that."""
    starts = _USUAL_STARTS[tests_learning] + _EXPLORING_STARTS * (not abilities.switches_in_place)
    return starts, starts * abilities.restart_seconds * (1 + _STEPS_SHARE)
