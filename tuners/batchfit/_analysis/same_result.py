"""For `objective: training_time`: why the answer trains the same model, and what it forgoes."""

from __future__ import annotations

import math

from batchfit._records.recommendation import Recommendation
from batchfit._records.same_result import SameResult
from batchfit._search.bench import Point
from batchfit._search.forecast import Forecast
from batchfit._search.history import History
from batchfit._search.same_result import planner
from batchfit._search.same_result.evidence import Evidence
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit._units import format_loss

# Of a gain that was left untested for no other reason than its size.
_WORTH_A_WORD = 1.3


def with_same_result(best: Recommendation, history: History) -> Recommendation:
    if history.question.recipe is None:
        return best
    evidence, point = Evidence(Forecast(history, 1.0)), Point.of(best)
    if (same := evidence.same_result(point)) and same.samples:
        same = same._replace(samples=same.samples * history.question.ranks)
    return best._replace(same_result=same, learning_rate=evidence.learning_rate(point))


def grounds(same: SameResult) -> str:
    if same.basis == "same_updates":
        return "The updates stay the same"
    ours, theirs = (format_loss(loss or 0) for loss in (same.loss, same.baseline_loss))
    samples = f"{same.samples or 0:,} samples"
    return f"It learned as well: loss {ours} against your {theirs}, after {samples}"


def what_more(best: Recommendation, history: History) -> str | None:
    """The faster setting that is not the answer, why not, and how to ask for it."""
    if history.question.recipe is None:
        return None
    evidence, point = Evidence(Forecast(history, 1.0)), Point.of(best)
    others = (other for other in evidence.forecast.ranking if evidence.growth(other) >= 1)
    unproven = [other for other in others if not evidence.same_result(other)]
    least = min(map(evidence.seconds, unproven), default=evidence.seconds(point))
    if evidence.seconds(point) / least < SAME_RESULT.least_gain:
        return None
    near = (
        other for other in unproven if SAME_RESULT.enough_gain * evidence.seconds(other) <= least
    )
    rival = min(near)
    gain = evidence.seconds(point) / evidence.seconds(rival)
    cause, fix = _obstacle(evidence, rival)
    if not fix and gain < _WORTH_A_WORD:
        return None
    fix = fix or "tune again"
    variant = "" if rival.variant == point.variant else f" in {rival.variant}"
    lead = f"would be {gain:.1f}x faster"
    if evidence.growth(rival) != 1 and evidence.why_no_larger_batch:
        # The run need not get shorter, so only the rate is claimed.
        ratio = math.exp(evidence.forecast.log_rate(rival) - evidence.forecast.log_rate(point))
        lead = f"takes {ratio:.1f}x as many samples a second"
    return f"Batch size {rival.batch_size}{variant} {lead}, but {cause}; {fix}."


def _obstacle(evidence: Evidence, rival: Point) -> tuple[str, str]:
    """What it is, and what to do, if anything."""
    anyway = f"{evidence.recipe.untested} takes it anyway"
    is_larger = evidence.growth(rival) != 1
    if cause := evidence.why_no_larger_batch if is_larger else evidence.why_no_test:
        return cause, anyway
    if cause := evidence.veto(rival):
        return cause, anyway
    tested = {Point.of(trial) for trial in evidence.trainings} - {evidence.baseline}
    for point in sorted(tested):
        if error := evidence.failure_in_test(point):
            fix = "if it needs full batches, drop each epoch's short last one"
            return f"the program failed at batch size {point.batch_size} ({error})", fix
    if rival.batch_size == evidence.baseline.batch_size and evidence.keeps_updates(rival) is False:
        return "its gradients differ from yours", anyway
    if evidence.has_learnt_as_well(rival):
        return "its whole run was not shorter than yours by enough", anyway
    failed = [
        point
        for point in tested
        if planner.has_failed(evidence, point) and not evidence.has_learnt_as_well(point)
    ]
    if failed and (lowest := min(failed).batch_size) <= rival.batch_size:
        subject = "it" if lowest == rival.batch_size else f"even batch size {lowest}"
        hint = (
            ""
            if evidence.rates(rival) != [None] or not is_larger
            else ", with no setting found for the rate"
        )
        return f"{subject} learned less in the test{hint}", anyway
    worse = [point for point in tested if not evidence.has_learnt_as_well(point)]
    if worse and planner.is_sparing(evidence) and not planner.next_test(evidence):
        lowest = min(worse).batch_size
        return f"even batch size {lowest} was not shown to learn as well in a few tests", anyway
    test = planner.length(evidence, rival)
    if not planner.is_testable(evidence, rival, test) and not planner.is_cut_by_time(
        evidence, test
    ):
        return "the run would have too few updates to test it", anyway
    was_cut = any(trial.hurried for trial in evidence.history.trials if not trial.resumed)
    if was_cut or not planner.is_testable(evidence, rival, test):
        return "there was no time to test how it learns", "raise `limits.time`"
    return "its gain was too unclear to be worth a test", ""
