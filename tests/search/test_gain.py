"""The gain is proven, or the answer is to stay. On stand-in curves."""

import pytest

from stand_in_bench import GIB, Result, StandInBench, saturating


def _flat(size, dtype):
    return 0.002 * size


def _today(size):
    return {"baseline": {"batch_size": size}}


def _long_runs(result):
    long = ("baseline", "confirm", "comparison")
    return [trial.batch_size for trial in result.trials if trial.purpose in long]


def test_an_unclear_gain_gets_a_baseline_on_both_sides_so_a_steady_drift_cancels():
    result = Result(StandInBench(slowdown=lambda clock: 1 + clock / 100), **_today(128))
    best = result.best
    assert _long_runs(result)[:3] == [128, best.batch_size, 128]
    truth = best.batch_size / saturating(best.batch_size, "") / (128 / saturating(128, ""))
    assert best.speedup == pytest.approx(truth, rel=0.02)
    assert best.speedup == best.samples_per_second / best.baseline.samples_per_second
    assert best.speedup_interval[0] < truth < best.speedup_interval[1]
    assert (best.verdict, best.baseline.source) == ("use", "stated")


@pytest.mark.parametrize("today", [8, 2048])
def test_the_search_begins_at_a_known_baseline_and_goes_both_ways(today):
    def cached(size, dtype):
        return saturating(size, dtype) * (2 if size > 128 else 1)

    result = Result(StandInBench(cached, lambda size, _: GIB + size * 2**20), **_today(today))
    assert result.trials[0].batch_size == today
    assert 64 <= result.best.batch_size <= 128


def test_a_baseline_that_does_not_fit_is_left_for_a_smaller_batch():
    result = Result(StandInBench(), **_today(5000))
    assert (result.trials[0].status, result.best.confirmed) == ("oom", True)
    assert 400 < result.best.batch_size < 794


def test_a_smaller_size_that_fails_does_not_rule_out_the_baseline():
    bench = StandInBench(_flat, fails=lambda size, _: "error" if size < 64 else None)
    result = Result(bench, **_today(64))
    assert (result.best.batch_size, result.best.confirmed) == (64, True)
    assert "batch size 16" in result.warnings["size_failed"]


def test_on_a_flat_noisy_curve_the_answer_is_to_stay():
    benches = (StandInBench(_flat, noise=0.05, drift=0.05, seed=seed) for seed in range(20))
    reasons = [Result(bench, **_today(24)).best.reason for bench in benches]
    assert sum(reason.startswith("Keep batch size 24") for reason in reasons) >= 19


def test_a_gain_of_15_percent_is_found_through_the_same_noise():
    def rising(size, dtype):
        return _flat(size + 3.6, dtype)

    benches = (StandInBench(rising, noise=0.05, drift=0.05, seed=seed) for seed in range(10))
    answers = [Result(bench, **_today(24)).best for bench in benches]
    assert sum(best.verdict == "use" and best.batch_size > 48 for best in answers) >= 8


def test_a_dtype_that_slows_in_long_runs_yields_to_the_baseline():
    class SlowsDown(StandInBench):
        def warm_up(self, point, accumulation, purpose):
            is_slow = point.dtype == "bf16" and purpose in ("confirm", "comparison")
            self.slowdown = lambda clock: 4 if is_slow else 1
            return super().warm_up(point, accumulation, purpose)

    bench = SlowsDown(lambda size, dtype: saturating(size, dtype) / (1.5 if dtype == "bf16" else 1))
    result = Result(bench, ("fp32", "bf16"))
    assert (result.best.dtype, result.best.speedup, result.best.confirmed) == ("fp32", 1, True)
    assert (result.trials[-1].purpose, result.trials[-1].batch_size) == ("confirm", 32)


def test_a_gain_that_the_loader_takes_away_is_no_reason_to_change():
    best = Result(StandInBench(reading=0.1), **_today(64)).best
    assert (best.verdict, best.batch_size) == ("keep", 64)
    assert "your loader is the limit" in best.reason


def test_the_headline_gain_is_end_to_end_and_speedup_is_the_models():
    best = Result(StandInBench(reading=0.002), **_today(8)).best
    size = best.batch_size
    assert best.speedup == pytest.approx(3.5 / (0.02 / size + 0.001) / 1000)
    assert best.end_to_end_speedup == pytest.approx(5.5 / (0.02 / size + 0.003) / 1000)
    assert f"{best.end_to_end_speedup:.2f}x" in best.reason.partition(";")[0]


@pytest.mark.parametrize("seconds", [8, 10, 13, 16, 25])
def test_slow_first_steps_and_little_time_never_shrink_the_batch(seconds):
    best = Result(StandInBench(set_up=1.5), limits={"time": seconds}, **_today(64)).best
    assert best.batch_size >= 64
    assert (best.verdict == "use") == (best.batch_size > 64)


def test_a_search_that_barely_began_is_inconclusive_and_names_a_time_that_is_enough():
    def run(seconds):
        return Result(StandInBench(set_up=6), limits={"time": seconds}).best

    short = run(30)
    assert short.reason.startswith("Inconclusive")
    assert "Use" not in short.reason
    again = run(short.seconds_needed)
    assert (again.verdict, again.confirmed) == ("use", True)


def test_an_effective_batch_is_not_searched_from_a_batch_of_one():
    limits = {"time": 50, "effective_batch_size": 128}
    result = Result(StandInBench(set_up=6), limits=limits)
    assert result.trials[0].batch_size == 32 <= result.best.batch_size


def test_a_resumed_search_keeps_its_trials_goes_further_and_confirms_anew():
    first = Result(StandInBench(set_up=2), limits={"time": 25})
    kept = [trial._replace(resumed=True) for trial in first.trials]
    second = Result(StandInBench(set_up=2), earlier=kept)
    assert second.trials[: len(kept)] == kept
    assert (first.outcome.stop_reason, second.outcome.stop_reason) == ("time_limit", "converged")
    assert second.best.confirmed
    assert second.best.batch_size > first.best.batch_size


def test_a_known_baseline_that_the_limits_exclude_is_measured_first_and_left():
    result = Result(StandInBench(_flat), limits={"multiple_of": 48}, **_today(64))
    assert (result.trials[0].batch_size, result.best.batch_size % 48) == (64, 0)
    assert result.best.speedup == pytest.approx(1)


def test_a_smaller_winner_that_fails_its_long_run_does_not_take_the_baseline_with_it():
    class Spikes(StandInBench):
        def warm_up(self, point, accumulation, purpose):
            self.spikes = purpose == "confirm" and point.batch_size < 64
            return super().warm_up(point, accumulation, purpose)

        def calls(self, count):
            return [seconds + self.spikes for seconds in super().calls(count)]

    bench = Spikes(lambda size, _: 0.002 * size * (0.7 if size == 16 else 1))
    best = Result(bench, mode="infer", limits={"latency_ms": 200}, **_today(64)).best
    assert (best.batch_size, best.confirmed) == (64, True)


def test_a_loader_too_slow_to_time_at_the_winners_size_still_counts():
    best = Result(StandInBench(reading=0.05), limits={"time": 60}, **_today(16)).best
    assert "by an estimate with your loader, 1.02x" in best.reason
    assert best.reason.endswith("in fp32); the model alone gains 2.19x.")


def test_a_slower_answer_says_that_the_baseline_was_excluded():
    bench = StandInBench(
        lambda size, dtype: saturating(size, dtype) / (3 if dtype == "bf16" else 1)
    )
    best = Result(bench, baseline={"batch_size": 64, "dtype": "bf16"}).best
    assert best.speedup < 1
    assert "outside the limits or the dtypes" in best.reason


def test_nothing_is_kept_for_want_of_a_gain_if_nothing_larger_was_tried():
    for seconds in range(18, 26):
        bench = StandInBench(lambda size, _: 0.05 + 0.012 * size)
        result = Result(bench, limits={"time": seconds}, **_today(64))
        has_gone_up = any(trial.batch_size > 64 and trial.timings for trial in result.trials)
        assert has_gone_up or result.best.verdict == "inconclusive"
