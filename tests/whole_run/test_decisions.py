"""What the search makes of runs to the end and of tests of training, on a stand-in program."""

import math
import re

import pytest

from batchfit import Spec, SpecError
from batchfit._process.settings import step_counts
from batchfit._process.settings.flags import FlagSetting
from batchfit._records.fingerprint import question
from batchfit._render import whole_run
from batchfit._search.bench import RunToEnd
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.scripts.messages import Flag
from stand_in_bench import GIB, Result, StandInBench
from stand_in_program import OWN, Program, StandInProgram, tune

MIB = 2**20


@pytest.mark.parametrize("critical", [32, 128, 256])
def test_the_largest_batch_that_learns_as_well_is_taken_with_its_rate(critical):
    result = tune(Program(critical))
    best, same = result.best, result.best.same_result
    assert (best.batch_size, best.learning_rate) == (critical, pytest.approx(critical / 1600))
    assert (best.verdict, best.confirmed, same.basis) == ("use", True, "measured")
    assert same.loss == pytest.approx(same.baseline_loss)
    assert f"after {same.samples:,} samples" in best.reason
    assert "learned less in the test; `objective: throughput`" in best.reason
    assert best.run_seconds == pytest.approx(2 + 400_000 / best.samples_per_second)
    assert whole_run.lead(best).startswith("Your run takes about 56")


@pytest.mark.parametrize("critical", [16, 32, 64, 128, 256])
def test_a_slow_start_gets_few_tests_and_the_same_answer(critical):
    bench = StandInProgram(program := Program(critical))
    bench.abilities = {"checking_starts": 2, "restart_seconds": 15}
    best = tune(program, bench=bench).best
    assert (best.batch_size, best.confirmed) == (critical, True)
    assert len(bench.tests) <= 6
    assert critical == OWN or best.same_result.runs == 2


def test_the_smallest_size_with_nearly_all_of_the_gain_is_enough():
    best = tune(Program(critical=10**6, samples=lambda _: 4_000_000)).best
    assert best.batch_size in (512, 1024)
    assert "would be" not in best.reason


def test_a_test_is_lengthened_past_an_early_plateau():
    best = tune(Program(plateau=150_000)).best
    assert (best.batch_size, best.same_result.samples) == (128, 340_000)


def test_a_flat_curve_is_not_worth_a_test():
    bench = StandInProgram(Program())
    bench.seconds = lambda size, dtype: 0.0001 * size
    assert (tune(bench=bench).best.verdict, bench.tests) == ("keep", [])


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (Program(critical=16), "learned less in the test"),
        (Program(has_rate_flag=False), "with no setting found for the rate"),
        (Program(later_rates=(0.001,)), "a learning rate of its own"),
        (Program(plateau=math.inf), "did not fall enough"),
        (Program(loss_scale=math.log), "cannot be compared"),
        (
            Program(samples=lambda size: 25_000 * size, whole_run={"bound": "updates"}),
            "no setting was",
        ),
        (Program(whole_run={"bound": "environment_steps"}), "environment steps"),
        (Program(whole_run={"bound": "epochs", "step_limits": {"train.py:9": 500}}), "train.py:9"),
        (Program(samples=lambda _: None), "length could not be seen"),
        (Program(whole_run={"bound": "epochs", "averages_weights": True}), "moving average"),
        (Program(at_size=lambda n: {"rate_curves": [[(0, 1), (1, min(1, n / 64))]]}), "schedule"),
        (Program(fails_at=lambda size: size > OWN), "failed at batch size 32 (RuntimeError: a"),
    ],
)
def test_what_is_not_proven_is_kept_with_the_reason(program, cause):
    best = tune(program).best
    assert (best.verdict, best.batch_size, best.learning_rate) == ("keep", OWN, None)
    assert re.search(r"x (faster|as many samples a second), but ", best.reason)
    assert not ("environment" in cause and "would be" in best.reason)
    assert cause in best.reason


@pytest.mark.parametrize(
    ("at_size", "cause"),
    [
        (lambda n: {"optimizer_updates": [400_000 // n, 8000 // n]}, "62 updates in place of 500"),
        (lambda n: {"evaluated_samples": 200 // n * n}, "128 samples in place of 192"),
    ],
)
def test_a_size_that_would_starve_a_later_part_gives_way_to_a_smaller(at_size, cause):
    best = tune(Program(at_size=at_size)).best
    assert (best.verdict, best.batch_size, best.confirmed) == ("use", 64, True)
    assert cause in best.reason


def test_a_smaller_size_at_which_the_program_fails_later_is_not_taken():
    failed = {"ending": "failed", "covers": ["start"], "unreached": ["it failed"]}
    bench = StandInProgram(Program(at_size=lambda size: {} if size == OWN else failed))
    bench.seconds = lambda size, dtype: 0.001 + 0.0001 * size**2
    assert tune(objective="throughput", bench=bench).best.batch_size == OWN


def test_a_loss_that_depends_on_the_size_is_compared_at_one_size():
    best = tune(Program(loss_scale=math.log, can_split_batches=True)).best
    assert best.batch_size == 128
    assert best.same_result.loss == pytest.approx(best.same_result.baseline_loss)


def test_a_summed_loss_is_put_on_one_scale():
    assert tune(Program(loss_scale=lambda size: size)).best.batch_size == 128


def test_accumulation_is_traded_on_the_first_gradient_alone():
    result = tune(
        Program(critical=256, accumulation=16, can_accumulate=True),
        limits={"effective_batch_size": 256},
    )
    best = result.best
    assert (best.batch_size, best.accumulation_steps, best.learning_rate) == (256, 1, None)
    assert best.same_result.basis == "same_updates"
    assert not any(samples for _, _, samples in result.bench.tests)


@pytest.mark.parametrize(
    ("keys", "size", "basis"),
    [({}, 256, "measured"), ({"loss_scale": math.log}, OWN, "same_updates")],
)
def test_a_trade_that_changes_the_gradient_needs_training(keys, size, basis):
    program = Program(256, accumulation=16, can_accumulate=True, couples_samples=True, **keys)
    best = tune(program, limits={"effective_batch_size": 256}).best
    assert (best.batch_size, best.same_result.basis) == (size, basis)


def test_a_job_without_the_time_says_so_and_goes_on_later():
    first = tune(limits={"time": 14})
    assert (first.best.batch_size, first.best.verdict) == (OWN, "inconclusive")
    earlier = [trial._replace(resumed=True) for trial in first.trials]
    assert tune(earlier=earlier).best.batch_size == 128


@pytest.mark.parametrize(
    "later", [lambda size: GIB + size * 32 * MIB, lambda size: 3 * GIB + size * 8 * MIB]
)
@pytest.mark.parametrize("shows_early", [True, False])
def test_a_late_peak_bounds_the_size_but_no_more_than_it_must(later, shows_early):
    best = tune(Program(later_memory=later, shows_early=shows_early), "largest").best
    assert later(best.batch_size) == best.peak_memory_bytes <= 0.9 * 8 * GIB
    assert later(best.batch_size / 0.85) > 0.9 * 8 * GIB
    assert best.memory_covers == ["start", "training", "end"]


def test_a_peak_that_only_large_batches_show_is_found_before_the_answer():
    def later(size):
        return size**2 * MIB // 8

    best = tune(Program(later_memory=later), "largest").best
    assert later(best.batch_size) <= 0.9 * 8 * GIB


def test_an_own_size_that_fails_later_gives_way_to_a_smaller():
    best = tune(Program(later_memory=lambda size: size * 600 * MIB)).best
    assert (best.batch_size, best.same_result) == (8, None)


@pytest.mark.parametrize("objective", ["training_time", "throughput", "largest"])
def test_a_sign_of_an_unseen_part_keeps_the_users_memory(objective):
    result = tune(Program(whole_run={"unreached": ["the optimizer never stepped"]}), objective)
    assert result.best.batch_size <= OWN
    assert "the optimizer never stepped" in result.warnings["run_not_covered"]


def test_such_a_sign_gives_the_smallest_size_where_the_limits_rule_out_the_users():
    program = Program(whole_run={"unreached": ["the optimizer never stepped"]})
    result = tune(program, "throughput", limits={"min_batch_size": 2 * OWN})
    assert result.best.batch_size == 2 * OWN
    assert "the smallest size that your limits allow" in result.warnings["run_not_covered"]


def test_a_longer_run_is_not_called_a_gain():
    program = Program(samples=lambda size: 5000 * size, whole_run={"bound": "updates"})
    best = tune(program, "throughput").best
    assert best.run_seconds > 2 * best.baseline.run_seconds
    assert ("the run gets longer" in best.reason, "the speed" in best.reason) == (True, False)


def test_the_headroom_is_kept_below_a_size_that_ran_out():
    bench = StandInBench(fails=lambda size, dtype: "oom" if size > 122 else None)
    assert 96 <= Result(bench, objective="largest").best.batch_size <= 111


def test_only_counts_of_steps_follow_the_batch():
    values = {"max-iters": 5000, "warmup_steps": 300, "eval-interval": 250, "eval-iters": 200}
    values |= {
        "n-critic": 5,
        "hidden": 250,
        "critic-start": 700,
        "log-every": 10,
        "warmup-epochs": 2,
        "epochs": 400,
        "lr-decay-step": 30,
    }
    seen = [("at", 5000), ("every", 250), ("every", 5), ("every", 10), ("at", 700), ("at", 900)]
    found = step_counts.find(
        [FlagSetting(Flag([f"--{name}"], value, True)) for name, value in values.items()],
        [StepCount(role, value, "updates", f"train.py:{value}") for role, value in seen],
    )
    assert [*found.units] == ["--max-iters", "--warmup_steps", "--eval-interval", "--critic-start"]
    assert (found.total, found.limits) == ("max_iters", {"train.py:900": 900})


_DATA = {"model": "python:m.py:f", "dataset": {"source": "python:m.py:g"}}


@pytest.mark.parametrize(
    ("keys", "objective"),
    [
        ({"model": "script:train.py"}, "training_time"),
        ({"model": "script:train.py", "mode": "infer"}, "throughput"),
        ({**_DATA, "baseline": {"batch_size": 8}}, "training_time"),
        (_DATA, "throughput"),
        ({"model": "torchvision:resnet18", "baseline": {"batch_size": 8}}, "throughput"),
    ],
)
def test_auto_is_the_question_that_it_stands_for(keys, objective):
    other = {"training_time": "throughput", "throughput": "largest"}[objective]
    asked, same, unlike = (Spec.load(keys, {"objective": o}) for o in ("auto", objective, other))
    assert question(asked) == question(same) != question(unlike)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "torchvision:resnet18"}, "needs real data"),
        ({**_DATA, "mode": "infer"}, "mode: train"),
    ],
)
def test_training_time_needs_a_training(keys, cause):
    with pytest.raises(SpecError, match=cause):
        Spec.load(keys, {"objective": "training_time"})


def test_a_size_that_only_its_later_memory_rules_out_is_measured_once():
    bench = StandInProgram(program := Program(later_memory=lambda size: 6 * GIB))
    bench.memory = lambda size, dtype: GIB // 10
    sizes = [t.batch_size for t in tune(program, bench=bench).trials if t.batch_size > OWN]
    assert sizes == [2 * OWN]


def test_a_fixed_late_cost_is_told_from_one_for_each_sample():
    program = Program(OWN * 8, 8, True, later_memory=lambda size: 12 * GIB // 5)
    bench = StandInProgram(program)
    bench.memory = lambda size, dtype: GIB // 10
    best = tune(program, bench=bench).best
    assert (best.batch_size, best.same_result.basis) == (OWN * 8, "same_updates")


def test_a_dtype_that_wins_only_at_the_users_size_does_not_hide_a_larger_batch():
    bench = StandInProgram(program := Program())
    bench.seconds = lambda size, dtype: (0.0017 if dtype == "bf16" else 0.002) + 0.00001 * size
    bench.memory = lambda size, dtype: 100 * GIB if dtype == "bf16" and size > OWN else GIB // 10
    best = tune(program, bench=bench, dtypes=["as-is", "bf16"]).best
    assert (best.batch_size > OWN, best.same_result.basis) == (True, "measured")


@pytest.mark.parametrize("samples", [400_000, 10**15])
def test_a_run_that_may_stop_early_is_given_no_certain_length(samples):
    program = Program(16, samples=lambda _: samples, whole_run={"may_stop_early": True})
    best = tune(program).best
    lead = whole_run.lead(best) or ""
    assert best.may_stop_early
    assert (best.run_seconds is None) == (samples > 400_000)
    assert ("unless it stops early" in lead) == (samples == 400_000)


@pytest.mark.parametrize(("fixed_seconds", "verdict"), [(100, "use"), (180, "keep")])
def test_a_new_effective_batch_must_shorten_the_run_by_a_fifth(fixed_seconds, verdict):
    bench = StandInProgram(program := Program())
    to_end = bench.run_to_end

    def with_a_long_ending(*arguments):
        run, peak = to_end(*arguments)
        return RunToEnd(run._replace(other_seconds=fixed_seconds), peak)

    bench.run_to_end = with_a_long_ending
    assert tune(program, bench=bench).best.verdict == verdict
    assert any(size > OWN for size, *_ in bench.tests)
