"""The race's logic, on a stand-in whose true losses are known."""

import itertools
import json

import pytest
from optuna.trial import TrialState

from batchfit import Spec, SpecError
from batchfit._records.fingerprint import question
from batchfit._records.learning import TrainingRun
from batchfit._search.racing import losses
from stand_in_bench import Result, StandInBench
from stand_in_training import StandInTraining, launch_bound, race
from support import warnings_of


def _in_proportion(size, dtype):
    return 0.0001 * size


@pytest.fixture(scope="module")
def won():
    bench = StandInTraining()
    return bench, race(bench)


def test_the_answer_is_near_the_true_best_and_not_the_highest_throughput(won):
    bench, report = won
    best, seconds = report.recommendation, report.recommendation.learning.race_seconds
    grid = itertools.product((2**n for n in range(3, 13)), (0.05 * 1.5**n for n in range(10)))
    lowest = min(bench.true_loss(*cell, seconds / 1.5) for cell in grid)
    assert bench.true_loss(best.batch_size, best.learning_rate, seconds) < lowest
    fastest = max(report.trials, key=lambda trial: trial.samples_per_second or 0)
    assert 32 < best.batch_size < fastest.batch_size
    assert (best.verdict, best.confirmed, report.stop_reason) == ("use", True, "converged")
    assert report.elapsed_seconds < 120
    assert [trial.number for trial in report.trials] == list(range(len(report.trials)))


def test_the_gain_comes_from_repeats_and_its_rate_part_is_told_apart(won):
    best = won[1].recommendation
    found = best.learning
    low, high = found.speedup_interval
    assert 1 < low < found.speedup < high
    assert found.speedup == pytest.approx(
        found.baseline_seconds_to_target / found.seconds_to_target
    )
    assert 1 < found.batch_size_speedup < found.speedup
    roles = {role: curve for curve in found.curves for role in curve.roles}
    assert (roles["baseline"].learning_rate, roles["tuned_baseline"].batch_size) == (0.05, 32)
    assert roles["tuned_baseline"].learning_rate > 0.05
    assert min(curve.runs for curve in roles.values()) >= 2
    for words in (f"loss falls to {found.target_loss:.3g} in", "final accuracy were not measured"):
        assert words in best.reason
    repeats = [p for p in won[0].plans if (p.batch_size, p.learning_rate) == (32, 0.05)]
    assert len({plan.seed for plan in repeats}) == len(repeats) > 2
    assert len({(p.held_out_samples, p.held_out_batch_size) for p in won[0].plans}) == 1


def test_a_run_that_diverges_or_lags_is_a_pruned_trial_of_the_study():
    report = race(StandInTraining(), **{"baseline.learning_rate": 8})
    first = next(trial for trial in report.trials if trial.purpose == "race")
    assert (first.status, first.message, first.training.diverged) == ("pruned", "diverged", True)
    best, study = report.recommendation, report.to_optuna()
    assert study.trials[0].state == TrialState.PRUNED
    assert (study.trials[0].params["learning_rate"], study.best_params["learning_rate"] < 2) == (
        8,
        True,
    )
    assert (best.verdict, best.learning.baseline_seconds_to_target) == ("use", None)
    assert (best.learning.speedup, "did not always reach" in best.reason) == (None, True)
    behind = [trial.training for trial in report.trials if trial.message == "far behind the leader"]
    assert behind
    assert all(run.points[-1].seconds < run.race_seconds for run in behind)


@pytest.mark.parametrize(("optimizer", "power"), [("SGD", 1), ("AdamW", 0.5)])
def test_another_batch_starts_from_the_rule_of_its_optimizer(optimizer, power):
    bench = StandInTraining(optimizer=optimizer)
    race(bench, **{"limits.time": 60})
    other = next(plan for plan in bench.plans if plan.batch_size != 32)
    before = [plan.learning_rate for plan in bench.plans[: bench.plans.index(other)]]
    scaled = [rate * (other.batch_size / 32) ** power for rate in before]
    assert any(other.learning_rate == pytest.approx(rate, rel=0.05) for rate in scaled)
    assert other.warmup_seconds > 0


def test_a_good_baseline_is_left_no_more_often_than_its_interval_allows():
    def verdict(seed):
        bench = StandInTraining(_in_proportion, seed=seed)
        rates = (0.01 * 1.2**n for n in range(25))
        rate = min(rates, key=lambda rate: bench.true_loss(32, rate, 3))
        return race(bench, **{"baseline.learning_rate": rate}).recommendation.verdict

    assert [verdict(seed) for seed in range(8)].count("keep") >= 7


def test_a_gain_from_the_rate_alone_keeps_the_batch_size():
    best = race(StandInTraining(_in_proportion), **{"baseline.learning_rate": 0.002}).recommendation
    assert (best.batch_size, best.verdict, best.learning_rate > 0.01) == (32, "use", True)
    assert "from the learning rate alone" in best.reason
    assert best.learning.batch_size_speedup is None


def test_a_loss_that_does_not_fall_gives_no_learning_rate():
    report = race(StandInTraining(learns=False))
    best = report.recommendation
    assert (best.verdict, best.batch_size, best.learning_rate) == ("inconclusive", 32, None)
    assert (best.learning.target_loss, best.learning.seconds_to_target) == (None, None)
    assert "too little to tell" in str(report)
    assert "warmup" not in report.snippet("torch")


def test_a_size_that_fails_in_real_training_is_left_with_all_above_it():
    report = race(StandInTraining(trains_up_to=64))
    failed = [trial.batch_size for trial in report.trials if trial.status == "oom"]
    assert failed == [128]
    assert report.recommendation.batch_size <= 64


def test_a_baseline_that_accumulates_races_as_it_is():
    bench = StandInTraining()
    report = race(bench, **{"baseline.batch_size": 8, "baseline.accumulation_steps": 4})
    assert (bench.plans[0].batch_size, bench.plans[0].accumulation) == (8, 4)
    assert (report.recommendation.accumulation_steps, "8 x 4" in str(report)) == (1, True)


def test_a_baseline_outside_the_limits_is_replaced_with_a_warning():
    report = race(StandInTraining(), **{"limits.max_batch_size": 16})
    assert "so 16 raced" in warnings_of(report)["baseline_replaced"]
    assert report.recommendation.batch_size <= 16


def test_a_rate_that_nobody_named_is_called_assumed(won):
    report = race(StandInTraining(), **{"baseline.learning_rate": None})
    assert "assumed rate of 0.01" in warnings_of(report)["learning_rate_assumed"]
    assert "learning_rate_assumed" not in warnings_of(won[1])


def test_runs_of_few_updates_are_a_doubt_in_the_first_sentence(won):
    slow = race(StandInTraining(lambda size, dtype: 20 * launch_bound(size, dtype)))
    assert "But the runs held few updates" in str(slow).splitlines()[0]
    assert "learning_brief" not in warnings_of(won[1])


def test_a_cancelled_race_claims_nothing_and_is_resumed_where_it_stopped():
    bench = StandInTraining()
    bench.cancel_at = 5
    cut = race(bench)
    assert (cut.stop_reason, cut.recommendation.verdict) == ("cancelled", "inconclusive")
    assert (cut.recommendation.batch_size, cut.trials[-1].status) == (32, "interrupted")
    earlier = [trial._replace(resumed=True) for trial in cut.trials]
    resumed = race(again := StandInTraining(), earlier)
    assert again.plans[0] == bench.plans[-1]
    assert (resumed.trials[: len(earlier)], resumed.recommendation.verdict) == (earlier, "use")


def test_more_time_for_a_finished_race_gives_a_longer_one(won):
    earlier = [trial._replace(resumed=True) for trial in won[1].trials]
    longer = race(StandInTraining(), earlier, **{"limits.time": 600}).recommendation.learning
    assert longer.race_seconds > 4 * won[1].recommendation.learning.race_seconds


def test_a_finite_but_huge_loss_is_a_divergence_and_stays_out_of_the_report():
    class Exploding(StandInTraining):
        def true_loss(self, *setting):
            return min(super().true_loss(*setting), 1e35)

    report = race(Exploding(), **{"baseline.learning_rate": 1.0})
    assert any(trial.training.diverged for trial in report.trials if trial.training)
    numbers = []
    json.loads(report.model_dump_json(), parse_float=lambda text: numbers.append(float(text)))
    assert max(numbers) < 1e30


def test_one_lucky_check_is_not_reaching_a_loss():
    points = [{"seconds": n, "steps": n, "loss": v} for n, v in enumerate((3, 1, 3, 1.5), 1)]
    run = TrainingRun(race_seconds=4, start_loss=5, points=points)
    assert [losses.seconds_to(run, target) for target in (4, 2, 1.75, 1)] == [0.5, 2, 3.5, None]


def test_the_summary_the_csv_and_the_snippets_carry_the_rate(won):
    from batchfit._render.tables import trials_csv

    report = won[1]
    best, lines = report.recommendation, str(report).splitlines()
    (row,) = (line.split() for line in lines if line.endswith("recommended"))
    assert row[:2] == [str(best.batch_size), f"{best.learning_rate:g}"]
    assert len(lines) <= 16
    assert "learning_rate,training_seconds" in trials_csv(report.spec, report.trials)
    for target in ("torch", "lightning", "transformers", "keras"):
        code = report.snippet(target)
        compile(code, target, "exec")
        assert f"{best.learning_rate:g}" in code
        assert str(best.learning.warmup_steps) in code


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"dataset.source": None}, "dataset.source.*synthetic samples hold nothing to learn"),
        ({"dataset.source": None, "dataset.batch": "python:d.py:f"}, "no samples can be held out"),
        ({"mode": "infer"}, "needs `mode: train`"),
        ({"limits.effective_batch_size": 64}, "baseline.accumulation_steps"),
        ({"dtypes": "fp32,bf16"}, "one dtype"),
        ({"device": "cpu,cuda"}, "one device"),
        ({"world_size": 2}, "one device"),
        ({"sampler": "tpe"}, "its own settings"),
        ({"options": "auto"}, "not raced"),
        ({"baseline.learning_rate": 0}, "baseline.learning_rate"),
        (
            {"objective": "largest", "baseline.accumulation_steps": 2},
            "use training_time or learning",
        ),
        (
            {"objective": "throughput", "baseline.learning_rate": 0.1},
            "no effect with this objective",
        ),
    ],
)
def test_what_cannot_be_raced_is_refused_at_once(keys, words):
    given = {"model": "timm:a", "dataset": {"source": "npz:a"}, "objective": "learning"}
    with pytest.raises(SpecError, match=words):
        Spec.load(given, keys)


@pytest.mark.parametrize("word", ["lr=${learning_rate}", "lr={learning_rate!}"])
def test_a_scripts_own_reference_to_its_rate_is_no_placeholder(word):
    spec = Spec.load("train.py", {"model.argv": [word]})
    with pytest.raises(SpecError, match="no effect with this objective"):
        Spec.load(spec, {"objective": "throughput", "baseline.learning_rate": 0.1})
    keys = {"objective": "throughput", "baseline.learning_rate": 0.1}
    Spec.load(spec, keys | {"model.argv": [word, "-l{learning_rate}"]})


def test_the_new_keys_stay_out_of_a_fingerprint_until_they_are_set():
    assert "baseline" not in question(Spec.load("timm:a"))
    raced = {"objective": "learning", "dataset.source": "npz:a", "baseline.learning_rate": "3e-4"}
    stated = question(Spec.load("timm:a", raced))
    assert stated["baseline"] == {"learning_rate": 3e-4}


@pytest.mark.parametrize(("most", "is_told"), [(128, False), (256, True)])
def test_a_throughput_answer_over_four_times_the_batch_is_warned_of_more_strongly(most, is_told):
    result = Result(StandInBench(), baseline={"batch_size": 32}, limits={"max_batch_size": most})
    note = result.warnings["recipe_change"]
    assert (result.best.batch_size, "\n" in note) == (most, False)
    assert "`limits.effective_batch_size: 32`" in note
    assert "`objective: training_time`" in note
    assert ("changes learning" in note) == is_told
