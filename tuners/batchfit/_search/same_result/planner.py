"""Decides the next test of training from the trials so far.

Changes that keep the updates come first, and need only their first gradient. Then larger batches
are trained beside the user's own, closing in on the largest that learns as well.
"""

from __future__ import annotations

import math

from batchfit._records.same_result import TrainingTest
from batchfit._search.bench import Point, Variant
from batchfit._search.plan import Plan
from batchfit._search.same_result.evidence import Evidence, length_of, test_of
from batchfit._search.same_result.policy import SAME_RESULT


def next_test(evidence: Evidence) -> Plan | None:
    """Whether or not there is time for it."""
    if not evidence.history.evidence(evidence.baseline) or evidence.recipe.why_untestable:
        return None
    return _next_start(evidence) or _next_training(evidence)


def cost(evidence: Evidence, plan: Plan) -> float:
    forecast, point = evidence.forecast, plan.points[0]
    if plan.test is None:
        return forecast.whole_run_cost(point)
    samples = plan.test.start_samples + plan.test.planned_samples
    judging = plan.test.judging_samples / _rate_of_a_rank(evidence, evidence.baseline)
    return forecast.costs.new_probe + samples / _rate_of_a_rank(evidence, point) + judging


def fastest_proven(evidence: Evidence) -> Point:
    return next(filter(evidence.same_result, evidence.forecast.ranking), evidence.baseline)


def worth_testing(evidence: Evidence) -> list[Point]:
    """Beyond the fastest proven point, up to the smallest that has nearly all of the gain."""
    proven = fastest_proven(evidence)
    # Larger sizes may have been explored only in a dtype that is a little slower at the user's own.
    kept = (point for point in evidence.forecast.ranking if evidence.same_result(point))
    variants = dict.fromkeys(point.variant for point in (proven, *kept))
    points = next(filter(None, (_larger(evidence, proven, variant) for variant in variants)), [])
    least = min(map(evidence.seconds, points), default=0)
    enough = (p for p in points if SAME_RESULT.enough_gain * evidence.seconds(p) <= least)
    last, most = next(enough, proven), evidence.seconds(proven) / SAME_RESULT.least_gain
    return [point for point in points if point <= last and evidence.seconds(point) <= most]


def _larger(evidence: Evidence, proven: Point, variant: Variant) -> list[Point]:
    working, sizes = evidence.history.variants[variant].working, evidence.question.sizes.values
    points = [variant.at(n) for n in sizes if proven.batch_size < n <= max(working, default=0)]
    # A loader's or a script's batch may fail at one size and work at a larger one.
    points = [p for p in points if p.batch_size in working or not evidence.history.visits(p)]
    points = [p for p in points if not evidence.veto(p)]
    return [p for p in points if not evidence.why_no_larger_batch or evidence.growth(p) == 1]


def length(evidence: Evidence, largest: Point) -> TrainingTest:
    """That of the tests so far, unless much longer ones are both needed and affordable."""
    rate = _rate_of_a_rank(evidence, evidence.baseline)
    samples = min(
        _most_samples(evidence), SAME_RESULT.time_share * evidence.question.deadline * rate
    )
    known = evidence.own[0].training_test if evidence.own else None
    may_grow = bool(known and (evidence.own[0].resumed or evidence.is_flat))
    if known and not (may_grow and samples > 2 * known.planned_samples):
        share = SAME_RESULT.judging_share if evidence.loss_depends_on_size else 0
        return TrainingTest(
            start_samples=known.start_samples,
            planned_samples=known.planned_samples,
            judging_samples=round(share * known.planned_samples),
        )
    own = _update_samples(evidence, evidence.baseline)
    start = min(_update_samples(evidence, largest), samples / SAME_RESULT.least_updates)
    doublings = math.floor(math.log2(max(start / own, SAME_RESULT.start_updates)))
    return TrainingTest(start_samples=own << doublings, planned_samples=round(samples))


def is_testable(evidence: Evidence, point: Point, test: TrainingTest) -> bool:
    return test.planned_samples >= SAME_RESULT.least_updates * _update_samples(evidence, point)


def is_cut_by_time(evidence: Evidence, test: TrainingTest) -> bool:
    return test.planned_samples + 1 < _most_samples(evidence)


def has_failed(evidence: Evidence, point: Point) -> bool:
    """At every rate that was worth a try."""
    return not evidence.same_result(point) and not _next_run_of(
        evidence, point, length(evidence, point)
    )


def _most_samples(evidence: Evidence) -> float:
    trial, size = evidence.history.whole_runs.own, evidence.question.dataset_size
    total = trial.whole_run.total_samples if trial and trial.whole_run else None
    share = SAME_RESULT.longest_run_share if evidence.is_flat else SAME_RESULT.run_share
    return (
        share * (total or SAME_RESULT.assumed_epochs * (size or math.inf)) / evidence.question.ranks
    )


def _rate_of_a_rank(evidence: Evidence, point: Point) -> float:
    return math.exp(evidence.forecast.log_rate(point)) / evidence.question.ranks


def _next_start(evidence: Evidence) -> Plan | None:
    forecast, baseline = evidence.forecast, evidence.baseline
    competes = evidence.history.can_answer(baseline)
    bar = forecast.log_rate(baseline) + math.log1p(evidence.question.tolerance)
    hopeful = (point for point in forecast.ranking if evidence.keeps_updates(point) is not False)
    point = next(hopeful, baseline)
    if evidence.keeps_updates(point) or (competes and forecast.log_rate(point) < bar):
        return None
    tested = {Point.of(trial) for trial in evidence.starts}
    if len(tested) >= SAME_RESULT.most_starts:
        return None
    test = TrainingTest(start_samples=2 * _update_samples(evidence, baseline))
    return Plan("training_test", [point if baseline in tested else baseline], test=test)


def _next_training(evidence: Evidence) -> Plan | None:
    passed = (Point.of(trial) for trial in evidence.trainings)
    for point in filter(evidence.same_result, passed):
        if not evidence.history.visits(point):
            return Plan("search", [point])
    known = evidence.own[0].training_test if evidence.own else None
    if known and evidence.is_flat:
        longer = length(evidence, evidence.baseline)._replace(start_samples=known.start_samples)
        is_longer = longer.planned_samples > known.planned_samples
        return Plan("training_test", [evidence.baseline], test=longer) if is_longer else None
    if evidence.why_no_test or not (points := worth_testing(evidence)):
        return None
    test = length(evidence, points[-1])
    if not (points := [point for point in points if is_testable(evidence, point, test)]):
        return None
    if check := _check_of_work(evidence, points[-1]):
        return check
    if not known or length_of(known) != length_of(test):
        return Plan("training_test", [evidence.baseline], test=test)
    if is_sparing(evidence):
        return _next_of_few(evidence, points, test)
    steps = {point: _next_run_of(evidence, point, test) for point in points}
    # What fails at one size is taken to fail at any larger one.
    lowest = min((point for point in points if has_failed(evidence, point)), default=None)
    open_points = [p for p in points if steps[p] and (lowest is None or p < lowest)]
    begun = [p for p in open_points if any(Point.of(trial) == p for trial in evidence.trainings)]
    return steps[(begun or open_points)[len(begun or open_points) // 2]] if open_points else None


def is_sparing(evidence: Evidence) -> bool:
    """Whether each test costs a slow start of the user's program."""
    abilities = evidence.question.abilities
    return bool(abilities.checking_starts) and abilities.restart_seconds > SAME_RESULT.slow_start


def _next_of_few(evidence: Evidence, points: list[Point], test: TrainingTest) -> Plan | None:
    """A few runs with one seed close in on the largest size, and only that gets the second."""
    firsts = [t for t in evidence.trainings if t not in evidence.own and not test_of(t).repeat]
    if any(evidence.same_result(Point.of(trial)) for trial in firsts):
        return None
    steps = {point: _next_run_of(evidence, point, test) for point in points}
    good = {Point.of(t): t for t in firsts if evidence.is_as_good([t]) and steps.get(Point.of(t))}
    hopeful = max((point for point in good if evidence.does_no_more(point)), default=None)
    above = [point for point in points if hopeful is None or point > hopeful]
    worse = min((Point.of(trial) for trial in firsts if Point.of(trial) in above), default=None)
    if len(firsts) < SAME_RESULT.few_tests:
        if untried := [point for point in above if worse is None or point < worse]:
            return steps[untried[len(untried) // 2]]
        if worse and worse not in good and steps[worse]:
            return steps[worse]
    if hopeful is None:
        return None
    runs = evidence.history.whole_runs
    if runs.is_wanted and not runs.at(hopeful):
        # First, so that the last test's start can go on as the confirmation.
        return Plan("whole_run", [hopeful], learning_rate=good[hopeful].learning_rate)
    return steps[hopeful]


def _check_of_work(evidence: Evidence, point: Point) -> Plan | None:
    """A run that may count steps is first seen to do the same work at a larger batch."""
    runs = evidence.history.whole_runs
    own = runs.own and runs.own.whole_run
    is_checked = any(evidence.growth(Point.of(trial)) > 1 for trial in runs.attempts)
    if (
        not own
        or (own.bound == "epochs" and not own.step_limits)
        or is_checked
        or evidence.growth(point) == 1
    ):
        return None
    return Plan("whole_run", [point])


def _next_run_of(evidence: Evidence, point: Point, test: TrainingTest) -> Plan | None:
    """None once the point has passed or failed."""
    finals: dict[float, float] = {}
    for rate in evidence.rates(point):
        runs = evidence.runs(point, rate)
        # The user's own rate is lower still, so it is tried only where the lower one did better.
        if not runs and rate is None and finals and finals[min(finals)] >= finals[max(finals)]:
            return None
        if runs and not evidence.is_as_good(runs):
            finals[rate or 0] = evidence.final_loss(runs[0])
        elif runs and len(evidence.own) < SAME_RESULT.repeats:
            return Plan(
                "training_test", [evidence.baseline], test=test._replace(repeat=len(evidence.own))
            )
        elif len(runs) < evidence.repeats:
            return Plan(
                "training_test", [point], learning_rate=rate, test=test._replace(repeat=len(runs))
            )
        else:
            return None
    return None


def _update_samples(evidence: Evidence, point: Point) -> int:
    """Where accumulation cannot be set, the program keeps its own."""
    question, recipe = evidence.question, evidence.recipe
    count = (
        question.accumulation(point.batch_size) if recipe.can_accumulate else recipe.accumulation
    )
    return point.batch_size * count
