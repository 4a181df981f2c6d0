"""A job ends once more runs could not change its verdict. On stand-in curves."""

from dataclasses import replace

import pytest
from scipy.special import stdtrit

from batchfit._search import ending
from batchfit._search.forecast import Forecast
from batchfit._search.gain import gain_of
from batchfit._search.history import LONG, History
from batchfit._search.intervals import student
from stand_in_bench import GIB, Result, StandInBench, saturating


def _today(size):
    return {"baseline": {"batch_size": size}}


def _purposes(result):
    return [trial.purpose for trial in result.trials if trial.purpose in LONG]


def _gaining(gain):
    """Large batches are this much faster than one of 24."""
    return lambda size, _: 0.002 * (size + 24 * gain)


def _before(result, purposes):
    """The search as it stood before the first trial with one of these purposes."""
    end = next(trial.number for trial in result.trials if trial.purpose in purposes)
    return result.trials[:end]


def _forecast(result, trials, checking_starts=0):
    question = result.outcome.history.question
    abilities = replace(question.abilities, checking_starts=checking_starts)
    history = History(trials, replace(question, abilities=abilities))
    return Forecast(history, sum(trial.elapsed_seconds for trial in trials))


@pytest.mark.parametrize("keys", [_today(8), {}], ids=["known", "assumed"])
def test_a_clear_gain_ends_with_the_confirmation_and_its_interval_allows_for_drift(keys):
    result = Result(StandInBench(slowdown=lambda clock: 1 + clock / 100), **keys)
    best, own = result.best, result.best.baseline.batch_size
    assert (_purposes(result), best.verdict) == (["baseline", "confirm"], "use")
    truth = best.batch_size / saturating(best.batch_size, "") / (own / saturating(own, ""))
    assert best.speedup_interval[0] < truth < best.speedup_interval[1]


@pytest.mark.parametrize(("today", "is_settled"), [(24, True), (128, False)])
def test_a_baseline_from_long_ago_serves_for_a_gain_beyond_any_drift(today, is_settled):
    result = Result(StandInBench(), **_today(today))
    confirmation = next(trial for trial in result.trials if trial.purpose == "confirm")
    trials = [*_before(result, ["confirm"]), confirmation._replace(elapsed_seconds=300)]
    forecast = _forecast(result, trials, checking_starts=2)
    gain = gain_of(forecast.history, ending.winner(forecast)).seen
    assert gain.interval[0] < gain.value / 1.24
    assert (ending.next_step(forecast) is None) == is_settled


def test_a_gain_within_the_tolerance_is_never_a_reason_to_ask_for_more_time():
    verdicts = []
    for seed in range(12):
        bench = StandInBench(_gaining(0.01), noise=0.05, drift=0.05, seed=seed)
        result = Result(bench, limits={"time": 22}, **_today(24))
        if result.outcome.answer.winner.seen.value <= 1.02:
            verdicts.append(result.best.verdict)
    assert len(verdicts) >= 6
    assert set(verdicts) == {"keep"}


def test_a_script_is_not_started_for_a_rival_that_is_only_hopeful():
    result = Result(StandInBench(_gaining(0.02), noise=0.01), **_today(24))
    trials, baseline = _before(result, LONG), result.outcome.history.question.baseline
    assert ending.winner(_forecast(result, trials)) != baseline
    assert ending.winner(_forecast(result, trials, checking_starts=2)) == baseline


def test_noise_does_not_draw_out_the_comparison_with_an_assumed_baseline():
    for seed in range(4):
        result = Result(StandInBench(_gaining(0.1), noise=0.2, drift=0.2, seed=seed))
        assert _purposes(result).count("comparison") <= 4


def test_a_cpu_tries_no_batch_that_could_not_gain_more_than_the_tolerance():
    def seconds(size, dtype):
        return 0.001 + 0.001 * size

    bench = StandInBench(seconds, memory=lambda size, _: GIB + size)
    assert max(trial.batch_size for trial in Result(bench).trials) <= 256


@pytest.mark.parametrize(("growth", "blocks"), [(0, 2), (2**20, 3)])
def test_slow_steps_get_a_third_block_only_where_memory_rose(growth, blocks):
    bench = StandInBench(lambda size, _: 5.0, held=lambda steps: growth * min(steps, 3))
    result = Result(bench, limits={"max_batch_size": 4})
    assert [len(t.timings) for t in result.trials if t.purpose == "confirm"] == [blocks]


def test_a_block_that_is_slow_for_its_first_step_is_repeated():
    class Interrupted(StandInBench):
        def run(self, steps):
            is_hit = self.point.batch_size == 256 and self.steps == 1
            self.slowdown = lambda clock: 1.3 if is_hit else 1
            return super().run(steps)

    def blocks(kind):
        trials = Result(kind(lambda size, _: 1 + 0.002 * size)).trials
        return next(len(trial.timings) for trial in trials if trial.batch_size == 256)

    assert (blocks(StandInBench), blocks(Interrupted)) == (1, 2)


@pytest.mark.parametrize("freedom", [1, 2, 3, 10, 200])
def test_the_critical_value_is_students(freedom):
    assert student(1, freedom) == pytest.approx(stdtrit(freedom, 0.975), rel=1e-4)
