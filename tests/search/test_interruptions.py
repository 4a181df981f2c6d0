"""Trials that overrun, fail for reasons of their own, or cost more than their steps."""

import itertools

import pytest

from batchfit._analysis.conclusion import explain_failure
from batchfit._search.bench import Point
from batchfit._search.costs import Costs
from batchfit._search.history import History
from batchfit_probe.protocol.messages import Failure
from stand_in_bench import GIB, Result, StandInBench, saturating


def _failing(status, is_now):
    """`is_now` gets the size and how many times it has been asked at that size."""
    counts = {}

    def fails(size, dtype):
        return status if is_now(size, next(counts.setdefault(size, itertools.count()))) else None

    return fails


def test_a_trial_that_would_take_all_the_time_is_stopped_recorded_and_not_repeated():
    bench = StandInBench(lambda size, dtype: 80 if dtype == "bf16" else saturating(size, dtype))
    result = Result(bench, ("fp32", "bf16"), limits={"time": 90})
    assert [t.status for t in result.trials if t.dtype == "bf16"] == ["interrupted"]
    assert (result.best.confirmed, result.best.batch_size > 200) == (True, True)
    assert sum(trial.elapsed_seconds for trial in result.trials) == pytest.approx(bench.clock - 3)


@pytest.mark.parametrize("status", ["timeout", "crashed", "error", "killed"])
def test_a_failure_that_does_not_come_again_is_no_ceiling(status):
    result = Result(StandInBench(fails=_failing(status, lambda size, n: size == 32 and not n)))
    assert sum(trial.status not in ("ok", "pruned") for trial in result.trials) == 1
    assert result.best.batch_size > 200
    assert "ceiling" not in result.warnings


def test_a_ceiling_is_believed_after_a_size_that_worked_still_does():
    result = Result(StandInBench(fails=lambda size, _: "error" if size > 100 else None))
    first = next(trial.number for trial in result.trials if trial.status == "error")
    seen = [(trial.purpose, trial.status) for trial in result.trials[first : first + 3]]
    assert seen == [("search", "error"), ("recheck", "ok"), ("search", "error")]
    assert 64 <= result.best.batch_size <= 100
    assert "ceiling" in result.warnings


def test_a_model_that_stops_working_in_mid_job_gives_no_answer():
    bench = StandInBench(fails=lambda *_: "error" if bench.clock > 3.3 else None)
    result = Result(bench)
    assert (result.best, result.outcome.error.code) == (None, "stopped_working")


def test_one_dtypes_failure_at_a_batch_of_one_is_not_anothers():
    bench = StandInBench(fails=lambda *point: "numerics" if point == (1, "bf16") else None)
    result = Result(bench, ("fp32", "bf16", "fp16"))
    assert next(trial.batch_size for trial in result.trials if trial.dtype == "fp16") == 1


@pytest.mark.parametrize(("levels_off_at", "leaks"), [(10**9, True), (40, False)])
def test_memory_that_levels_off_is_no_leak(levels_off_at, leaks):
    bench = StandInBench(held=lambda steps: GIB + 2**20 * min(steps, levels_off_at))
    result = Result(bench, limits={"max_batch_size": 32})
    assert ("memory_leak" in result.warnings) == leaks


def test_an_energy_trial_lasts_a_second_although_its_first_step_is_all_set_up():
    class SlowFirstStep(StandInBench):
        def warm_up(self, point, accumulation, purpose):
            found = super().warm_up(point, accumulation, purpose)
            return type(found)(0.8, found.peak_memory_bytes)

    result = Result(SlowFirstStep(), objective="energy", limits={"max_batch_size": 2})
    assert min(sum(block.seconds for block in trial.timings) for trial in result.trials) >= 1


def test_calls_that_take_far_longer_than_steps_are_budgeted_by_their_own_time():
    class SlowCopies(StandInBench):
        def calls(self, count):
            self.spend(2 * count)
            return [2.0] * count

    limits = {"latency_ms": 3000, "time": 100, "max_batch_size": 1}
    result = Result(SlowCopies(), mode="infer", limits=limits)
    assert (result.best.confirmed, result.best.latency_ms.p95) == (True, 2000)


def test_a_second_copy_of_the_gradients_is_kept_free_on_several_devices():
    bench = StandInBench()
    bench.reserved_bytes = lambda: 2 * GIB
    result = Result(bench, objective="largest", world_size=2)
    assert 0.95 * 537 < result.best.batch_size <= 537
    assert "2 GiB was kept free" in result.warnings["one_device_measured"].replace(".00", "")


def test_restarts_rebuilds_and_new_shapes_are_each_charged_where_they_apply():
    result = Result(StandInBench(), ("fp32", "bf16"))
    timing = {"steps": 1, "samples": 1, "seconds": 1e-9}

    def trial(size, dtype, seconds, **more):
        fields = {"batch_size": size, "dtype": dtype, "timings": [timing], **more}
        return result.trials[0]._replace(elapsed_seconds=seconds, **fields)

    trials = [trial(1, "bf16", 5), trial(1, "fp32", 5), trial(2, "fp32", 1), trial(4, "fp32", 1)]
    trials += [trial(8, "fp32", 25, startup_seconds=20)]
    question = result.outcome.history.question
    costs = Costs(History(trials, question))
    assert costs.next_trial(Point(16, "fp32")) == pytest.approx(1)
    assert costs.next_trial(Point(2, "bf16")) == pytest.approx(5)
    after_failure = Costs(History([*trials, trial(64, "fp32", 0, status="oom")], question))
    assert after_failure.next_trial(Point(16, "fp32")) == pytest.approx(25)


@pytest.mark.parametrize("today", [None, 32])
def test_each_of_several_passing_failures_is_looked_at_again(today):
    bench = StandInBench(fails=_failing("error", lambda size, n: size > 1 and not n))
    result = Result(bench, baseline={"batch_size": today})
    assert result.best.batch_size > 200
    assert "ceiling" not in result.warnings


def test_a_resumed_search_does_not_believe_a_failure_that_was_seen_once():
    first = Result(StandInBench(fails=lambda size, _: "timeout" if size > 1 else None))
    kept = [trial._replace(resumed=True) for trial in first.trials[:2]]
    assert kept[-1].status == "timeout"
    assert Result(StandInBench(), earlier=kept).best.batch_size > 200


def test_resuming_with_too_little_memory_says_how_much_is_needed():
    kept = [trial._replace(resumed=True) for trial in Result(StandInBench()).trials]
    bench = StandInBench()
    bench.budget = GIB
    assert explain_failure(Result(bench, earlier=kept).outcome).code == "nothing_fits"


def test_calls_that_no_limit_asks_for_cannot_fail_the_confirmation():
    class LargeOutputs(StandInBench):
        def calls(self, count):
            raise Failure("over_budget", "the outputs do not fit the host")

    best = Result(LargeOutputs(), mode="infer").best
    assert (best.confirmed, best.latency_ms, best.batch_size > 200) == (True, None, True)


def test_a_dtype_that_never_works_says_nothing_about_a_batch_of_one():
    bench = StandInBench(fails=lambda size, dtype: "error" if dtype == "bf16" else None)
    result = Result(bench, ("fp32", "bf16"))
    assert any((trial.batch_size, trial.dtype) == (1, "bf16") for trial in result.trials)
    assert set(result.warnings) & {"dtype_failed", "batch_of_one"} == {"dtype_failed"}
