"""The guided search, on stand-in curves."""

import itertools
import math

import optuna
import pytest

from batchfit import Report
from batchfit_probe.protocol.messages import Failure
from stand_in_bench import GIB, Result, StandInBench, saturating


def _peaked(size, dtype):
    return saturating(size, dtype) * (1 + (size / 300) ** 2)


def _share_of_best(result, seconds, largest=793):
    best = max(size / seconds(size, "fp32") for size in range(1, largest))
    return result.best.batch_size / seconds(result.best.batch_size, "fp32") / best


def test_the_memory_limit_is_predicted_and_never_run_into():
    result = Result(StandInBench(lambda size, _: 1 + 0.001 * size), limits={"headroom": 0})
    assert {trial.status for trial in result.trials} <= {"ok", "pruned"}
    assert 0.95 * 896 <= result.best.batch_size <= 896


@pytest.mark.parametrize(
    "seconds",
    [
        _peaked,
        lambda size, dtype: saturating(size, dtype) * (3 if size > 100 else 1),
        lambda size, dtype: saturating(size, dtype) * (2 if 24 <= size <= 40 else 1),
    ],
    ids=["peak", "cliff", "dip"],
)
def test_awkward_curves_still_give_nearly_the_best(seconds):
    assert _share_of_best(Result(StandInBench(seconds, noise=0.01)), seconds) > 0.95


def test_it_stops_long_before_memory_ends_when_throughput_has_fallen():
    result = Result(StandInBench(_peaked, memory=lambda size, _: GIB + size))
    assert max(trial.batch_size for trial in result.trials) <= 2048
    assert result.outcome.stop_reason == "converged"


def test_ties_go_to_the_smaller_batch_and_the_higher_precision():
    bench = StandInBench(lambda size, dtype: size * (0.00995 if dtype == "bf16" else 0.01))
    result = Result(bench, ("fp32", "bf16"), limits={"max_batch_size": 31})
    assert (result.best.batch_size, result.best.dtype) == (1, "fp32")
    assert len(result.trials) < 50


def test_the_baseline_itself_can_be_the_answer():
    result = Result(StandInBench(lambda size, _: size * (0.001 if size == 32 else 0.002)))
    assert (result.best.batch_size, result.best.speedup) == (32, 1)
    assert result.best.reason.startswith("Keep batch size 32")


@pytest.mark.parametrize(("slowdown", "keeps_baseline"), [(1.0, False), (3.0, True)])
def test_a_winner_that_is_clearly_slower_in_its_long_run_yields(slowdown, keeps_baseline):
    class SlowWhenFresh(StandInBench):
        def warm_up(self, point, accumulation, purpose):
            is_slow = purpose in ("confirm", "comparison") and point.batch_size != 32
            self.slowdown = lambda clock: slowdown if is_slow else 1
            return super().warm_up(point, accumulation, purpose)

    best = Result(SlowWhenFresh(_peaked)).best
    assert (best.batch_size == 32, best.confirmed) == (keeps_baseline, True)


def test_a_baseline_that_cannot_run_is_left_out():
    best = Result(StandInBench(), baseline={"batch_size": 5000}).best
    assert (best.speedup, best.baseline) == (None, None)


def test_a_baseline_that_the_limits_exclude_is_compared_but_not_recommended():
    result = Result(StandInBench(), baseline={"batch_size": 20}, limits={"multiple_of": 48})
    assert result.best.batch_size % 48 == 0
    assert result.best.speedup == pytest.approx(result.best.samples_per_second / 500)


def test_a_dtype_that_starts_slower_and_ends_faster_wins():
    bench = StandInBench(
        lambda n, dtype: 0.035 + 0.0003 * n if dtype == "fp16" else 0.02 + 0.001 * n
    )
    assert Result(bench, ("fp32", "fp16")).best.dtype == "fp16"


def test_an_emulated_dtype_is_dropped_after_one_tiny_trial():
    bench = StandInBench(
        lambda size, dtype: saturating(size, dtype) * (8 if dtype == "bf16" else 1)
    )
    result = Result(bench, ("fp32", "bf16"), emulated=["bf16"])
    assert [trial.batch_size for trial in result.trials if trial.dtype == "bf16"] == [1]
    assert "8.0x slower than fp32" in result.warnings["dtype_slow"]


def test_each_dtype_finds_its_own_floor():
    bench = StandInBench(
        lambda size, dtype: saturating(size, dtype) / (2 if dtype == "fp16" else 1),
        fails=lambda size, dtype: "numerics" if (size, dtype) == (1, "fp16") else None,
    )
    result = Result(bench, ("fp32", "fp16"))
    assert (result.best.dtype, "batch_of_one" in result.warnings) == ("fp16", True)


def test_drift_does_not_pick_the_winner():
    # 32 is 4% better, but the machine has slowed by 7% when it first runs.
    bench = StandInBench(
        lambda size, _: size * (0.00096 if size == 32 else 0.001),
        slowdown=lambda clock: 1.07 if bench.point.batch_size == 32 or seen_32() else 1,
    )
    sizes = []

    def seen_32():
        return 32 in sizes

    run = bench.run
    bench.run = lambda steps: sizes.append(bench.point.batch_size) or run(steps)
    limits = {"min_batch_size": 16, "max_batch_size": 32, "multiple_of": 16}
    result = Result(bench, limits=limits, tolerance=0)
    finalists = [trial.batch_size for trial in result.trials if trial.purpose == "finalist"]
    assert set(finalists) == {16, 32}
    assert all(a != b for a, b in itertools.pairwise(finalists))
    assert result.best.batch_size == 32


@pytest.mark.long
def test_the_interval_covers_the_true_rate_under_drift():
    covered = []
    for seed in range(60):
        best = Result(StandInBench(noise=0.05, drift=0.05, seed=seed)).best
        low, high = best.samples_per_second_interval
        covered.append(low <= best.batch_size / saturating(best.batch_size, "") <= high)
    assert sum(covered) >= 54


def test_only_high_noise_is_warned_of():
    assert "noisy" in Result(StandInBench(noise=0.4, drift=0.2)).warnings
    assert "noisy" not in Result(StandInBench(noise=0.01)).warnings


def test_noise_is_no_warning_where_it_cannot_have_changed_the_answer():
    keys = {"baseline": {"batch_size": 1}, "limits": {"max_batch_size": 8}}
    result = Result(StandInBench(lambda size, dtype: 0.02, noise=0.1, drift=0.08), **keys)
    low, high = result.best.samples_per_second_interval
    assert (result.best.batch_size, high / low > 1.4) == (8, True)
    assert "noisy" not in result.warnings


def test_largest_ends_near_the_limit_on_a_round_size():
    best = Result(StandInBench(_peaked), objective="largest").best
    assert 0.96 * 793 <= best.batch_size <= 793
    assert best.batch_size % 8 == 0


@pytest.mark.parametrize(("saving", "dtype"), [(0.99, "fp32"), (0.8, "bf16")])
def test_largest_takes_a_lower_precision_only_for_a_clearly_larger_batch(saving, dtype):
    def memory(size, dtype):
        return GIB + size * 2**19 * (saving if dtype == "bf16" else 1)

    result = Result(StandInBench(memory=memory), ("fp32", "bf16"), objective="largest")
    assert result.best.dtype == dtype
    assert result.best.batch_size >= 0.96 * 12_697 / (saving if dtype == "bf16" else 1)


def test_largest_says_why_a_size_that_passed_a_brief_trial_is_not_the_answer():
    class Growing(StandInBench):
        def warm_up(self, point, accumulation, purpose):
            if purpose == "confirm" and point.batch_size > 760:
                raise Failure("oom", "out of memory")
            return super().warm_up(point, accumulation, purpose)

    result = Result(Growing(), objective="largest")
    failed = min(trial.batch_size for trial in result.trials if trial.status == "oom")
    assert result.best.reason.endswith(
        f"A longer run at {failed} failed, so sizes close to it were left out."
    )


def test_a_latency_limit_bounds_the_answer_and_is_confirmed_on_100_calls():
    best = Result(StandInBench(noise=0.02), mode="infer", limits={"latency_ms": 60}).best
    assert 30 <= best.batch_size < 40
    assert best.latency_ms.p95 <= 60
    assert best.latency_ms.calls == 100


def test_too_few_latency_calls_are_admitted():
    bench = StandInBench(lambda size, _: 0.5 + 0.001 * size)
    limits = {"latency_ms": 900, "time": "60s", "max_batch_size": 2}
    result = Result(bench, mode="infer", limits=limits)
    assert f"rests on {result.best.latency_ms.calls} calls" in result.warnings["few_latency_calls"]


def test_a_short_time_limit_gives_the_best_answer_so_far():
    bench = StandInBench(lambda size, _: 0.5 + 0.01 * size)
    result = Result(bench, limits={"time": "30s"})
    assert (result.outcome.stop_reason, result.best.confirmed) == ("time_limit", True)
    assert result.best.batch_size > 1
    assert "time_limit" in result.warnings


def test_with_slow_steps_a_large_gain_shortens_the_confirmation_but_keeps_it():
    best = Result(StandInBench(lambda size, _: 20 + 0.1 * size)).best
    assert best.confirmed
    assert best.batch_size >= 128


def test_time_that_is_too_short_for_a_confirmation_goes_to_the_search():
    result = Result(StandInBench(lambda size, _: 90 + 0.1 * size))
    assert (result.outcome.stop_reason, result.best.confirmed) == ("time_limit", False)
    assert result.best.batch_size >= 4


@pytest.mark.parametrize(
    "sampler", ["tpe", pytest.param("gp", marks=pytest.mark.long), "random", "grid"]
)
def test_optunas_samplers_repeat_nothing_and_stay_below_known_ceilings(sampler):
    result = Result(StandInBench(_peaked), ("fp32", "bf16"), sampler=sampler)
    searched = [trial for trial in result.trials if trial.purpose == "search"]
    assert len({(t.batch_size, t.dtype) for t in searched}) == len(searched) > 15
    ceilings = {"fp32": math.inf, "bf16": math.inf}
    for trial in result.trials:
        assert trial.batch_size < ceilings[trial.dtype]
        if trial.status == "oom":
            ceilings[trial.dtype] = trial.batch_size
    assert min(ceilings.values()) < math.inf
    assert _share_of_best(result, _peaked) > 0.9


def test_optunas_plots_accept_the_exported_study():
    result = Result(StandInBench(_peaked, noise=0.01), ("fp32", "bf16"), sampler="random")
    fields = {"status": "succeeded", "stop_reason": "converged", "elapsed_seconds": 1}
    study = Report(
        spec=result.spec, trials=result.trials, memory_budget_bytes=8 * GIB, **fields
    ).to_optuna()
    assert [t.params["batch_size"] for t in study.trials] == [t.batch_size for t in result.trials]
    assert optuna.trial.TrialState.PRUNED in {trial.state for trial in study.trials}
    assert study.best_value == pytest.approx(result.best.samples_per_second, rel=0.1)
    for name in ("optimization_history", "slice", "contour", "intermediate_values", "rank"):
        assert getattr(optuna.visualization, f"plot_{name}")(study).data


class _Hanging(StandInBench):
    """Above `edge`, a first step never ends, and is given up after so many seconds."""

    def __init__(self, edge, seconds_to_give_up):
        super().__init__()
        self.edge, self.seconds_to_give_up = edge, seconds_to_give_up

    def warm_up(self, point, accumulation, purpose):
        if point.batch_size > self.edge:
            self.spend(self.seconds_to_give_up)
            raise Failure("timeout", "a step hung")
        return super().warm_up(point, accumulation, purpose)


@pytest.mark.parametrize(("edge", "seconds"), [(24, 90), (24, 600), (12, 600), (50, 600)])
@pytest.mark.parametrize("objective", ["throughput", "largest"])
def test_the_search_closes_in_on_a_size_that_hangs(edge, seconds, objective):
    bench = _Hanging(edge, seconds / 8)
    result = Result(bench, objective=objective, limits={"time": seconds})
    assert edge / 1.5 <= result.best.batch_size <= edge
    assert result.best.confirmed
    assert sum(trial.status == "timeout" for trial in result.trials) <= 6
