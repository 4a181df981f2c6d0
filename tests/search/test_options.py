"""The search over options, on stand-in curves."""

import dataclasses
import math

import pytest

from batchfit import Report
from batchfit._analysis.conclusion import explain_failure
from batchfit._analysis.options import with_option_results
from batchfit._descriptor.spec import Spec
from batchfit._render import rows, tables
from batchfit._search.bench import Point
from batchfit_probe.options.base import Place
from batchfit_probe.protocol.messages import Failure, WarmUp
from stand_in_bench import GIB, Result, StandInBench, saturating

CPU = Place("torch", "cpu", trains=True, is_compiled=False, threads=1, cores=1)


class OptionBench(StandInBench):
    """Each option multiplies the speed by its `gains`, and the memory of a sample by `weights`."""

    def __init__(
        self, gains, weights=(), broken=(), wrong=(), curve=saturating, sample=2**23, **rest
    ):
        super().__init__(self._seconds, self._memory, fails=self._fails, **rest)
        self.gains, self.weights, self.curve, self.sample = (
            {"checkpointing": 0.75} | gains,
            dict(weights),
            curve,
            sample,
        )
        self.broken, self.wrong = dict(broken), wrong

    def _seconds(self, size, dtype):
        gains = (self.gains.get(option, self.gains.get(option[0], 1)) for option in self.on)
        return self.curve(size, dtype) / math.prod(gains)

    def _memory(self, size, dtype):
        return GIB + size * self.sample * math.prod(self.weights.get(n, 1) for n, _ in self.on)

    def _fails(self, size, dtype):
        for failure in (self.broken[name] for name, _ in self.on if name in self.broken):
            raise failure

    def warm_up(self, point, accumulation, purpose):
        self.on = point.options
        self.spend(compiling := 20 * point.variant.compiles)
        first = super().warm_up(point, accumulation, purpose)
        return WarmUp(first.first_step_seconds + compiling, first.peak_memory_bytes)

    def check(self, point, reference_size):
        super().check(point, reference_size)
        if any(name in self.wrong for name, _ in point.options):
            raise Failure("numerics", "the results differ")


def search(bench, place=CPU, options="auto", **keys):
    result = Result(bench, place=place, options=options, **keys)
    if result.best:
        spec = Spec(model="python:model.py:build", options=options)
        result.best = with_option_results(result.best, result.outcome.history, spec)
        result.options = {found.name: found for found in result.best.option_results}
    return result


def outcomes(result):
    return {name: found.outcome for name, found in result.options.items()}


class SharedHost(OptionBench):
    """Its drift is the processor's, which a noisy reading after each block shows."""

    def run(self, steps):
        block = super().run(steps)
        speed = math.exp(self.random.gauss(-self.level / 0.7, 0.1))
        return dataclasses.replace(block, host_speed=speed)


@pytest.mark.long
def test_turns_are_compared_at_an_equal_speed_of_the_processor():
    def wins(kind, gain):
        noise = {"noise": 0.03, "drift": 0.2, "drift_seconds": 2}
        benches = (kind({"channels_last": gain}, seed=seed, **noise) for seed in range(20))
        return sum(bool(search(bench, options="channels_last").best.options) for bench in benches)

    assert wins(OptionBench, 1.2) < 18 <= wins(SharedHost, 1.2)
    assert wins(SharedHost, 1) <= 3  # under such drift, one in ten wins by luck


def test_what_wins_is_kept_and_the_rest_is_reported():
    gains = {"channels_last": 0.8, "fused_optimizer": 1.1, "compile": 1.5}
    result = search(OptionBench(gains, noise=0.02), dtypes=("fp32", "bf16"))
    assert result.best.options == {"fused_optimizer": True, "compile": True}
    assert result.best.confirmed
    assert outcomes(result) == {
        "channels_last": "slower",
        "fused_optimizer": "on",
        "checkpointing": "slower",
        "compile": "on",
    }
    for name, gain in gains.items():
        assert result.options[name].speedup == pytest.approx(gain, rel=0.05)
    product = math.prod(change.speedup for change in result.best.speedup_parts)
    assert product == pytest.approx(result.best.speedup, rel=0.08)
    # The curves do not multiply.
    assert len({trial.dtype for trial in result.trials if trial.options}) == 1
    assert sum("channels_last" in trial.options for trial in result.trials) == 1
    assert sum("compile" in trial.options for trial in result.trials) <= 5
    assert "oom" not in {trial.status for trial in result.trials}
    assert not {"dtype_failed", "time_limit"} & result.warnings.keys()


def test_compiling_says_when_it_pays_back():
    result = search(OptionBench({"compile": 2}), options=["compile"])
    found = result.options["compile"]
    assert found.compile_seconds == result.best.compile_seconds == pytest.approx(20, abs=0.5)
    saved = saturating(found.batch_size, "fp32") / 2
    assert found.payback_steps == pytest.approx(20 / saved, rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize("noise", [0.02, 0.08])
def test_noise_is_seldom_taken_for_a_gain(noise):
    benches = (OptionBench({}, noise=noise, drift=noise / 2, seed=seed) for seed in range(8))
    results = [search(bench, options=["channels_last", "fused_optimizer"]) for bench in benches]
    assert sum(len(result.best.options) for result in results) <= 2


def test_the_batch_size_is_settled_again():
    def steep(size, dtype):
        return 0.3 + 0.001 * size

    bench = OptionBench({"channels_last": 1.2}, {"channels_last": 0.5}, curve=steep, sample=2**25)
    plain = Result(OptionBench({}, curve=steep, sample=2**25)).best
    best = search(bench, options=["channels_last"]).best
    assert best.batch_size > 1.7 * plain.batch_size


def test_an_option_that_needs_more_memory_may_win_at_a_smaller_size():
    bench = OptionBench({"compile": 2}, {"compile": 1.5}, sample=2**26)
    assert search(bench, options=["compile"]).best.options == {"compile": True}


def test_threads_are_halved_while_that_wins():
    gains = {("threads", 8): 1.2, ("threads", 4): 1.5, ("threads", 2): 1.1}
    result = search(OptionBench(gains), CPU._replace(threads=16, cores=32), ["threads"])
    assert result.best.options == {"threads": 4}
    assert {trial.options.get("threads") for trial in result.trials} == {None, 8, 4, 2}


@pytest.mark.parametrize(("fixed", "is_used"), [(0.5, True), (0.01, False)])
def test_checkpointing_is_tried_at_the_memory_limit_and_kept_where_it_pays(fixed, is_used):
    def curve(size, dtype):
        return fixed + 0.01 * size

    gains, weights = {"checkpointing": 0.75}, {"checkpointing": 0.1}
    result = search(
        OptionBench(gains, weights, curve=curve, sample=2**29), options=["checkpointing"]
    )
    assert result.options["checkpointing"].outcome == ("on" if is_used else "slower")
    assert result.options["checkpointing"].memory_ratio < 0.5
    assert (result.best.batch_size > 12) == is_used


def test_checkpointing_gives_the_largest_batch():
    bench = OptionBench({"checkpointing": 0.7}, {"checkpointing": 0.25}, sample=2**27)
    best = search(bench, objective="largest").best
    assert (best.options, best.batch_size > 180) == ({"checkpointing": True}, True)


def test_checkpointing_is_tried_when_nothing_fits():
    gains = {"checkpointing": 0.7, "fused_optimizer": 1.2}
    result = search(OptionBench(gains, {"checkpointing": 0.1}, sample=10 * GIB))
    assert result.best.options == {"checkpointing": True, "fused_optimizer": True}
    assert (result.best.confirmed, result.best.batch_size > 1) == (True, True)
    assert result.options["checkpointing"].message == "nothing fits without it"
    hopeless = search(
        OptionBench({}, broken={"checkpointing": Failure("error", "no")}, sample=10 * GIB)
    )
    assert explain_failure(hopeless.outcome).code == "nothing_fits"


@pytest.mark.parametrize(
    "failure",
    [
        Failure("error", "no view"),
        Failure("crashed", "no view"),
        Failure("error", "no view", "bad_loss"),
    ],
)
def test_an_option_that_fails_costs_one_trial(failure):
    result = search(OptionBench({"compile": 1.5}, broken={"channels_last": failure}))
    assert (result.best.options, result.best.confirmed) == ({"compile": True}, True)
    assert (result.options["channels_last"].outcome, result.options["channels_last"].message) == (
        "failed",
        "no view",
    )
    assert sum("channels_last" in trial.options for trial in result.trials) == 1
    assert "recheck" not in {trial.purpose for trial in result.trials}


@pytest.mark.parametrize("wrong", ["channels_last", "compile"])
def test_only_the_option_with_wrong_results_is_lost(wrong):
    gains = {"channels_last": 1.3, "fused_optimizer": 1.2, "compile": 1.5}
    result = search(OptionBench(gains, wrong=[wrong]), limits={"time": "20m"})
    assert (set(result.best.options), result.best.confirmed) == (gains.keys() - {wrong}, True)
    assert result.options[wrong].message == "in the confirmation, the results differ"


@pytest.mark.parametrize("seconds", [25, 60, 90, 130])
def test_compiling_never_costs_the_confirmation(seconds):
    result = search(OptionBench({"compile": 1.5}), options=["compile"], limits={"time": seconds})
    assert result.best.confirmed
    if not result.best.options:
        assert "raise `limits.time`" in result.options["compile"].message
        assert result.outcome.stop_reason == "time_limit"


def test_a_resumed_job_does_not_try_an_option_again():
    gains = {"channels_last": 1.3, "fused_optimizer": 0.9, "compile": 1.5}
    first = search(OptionBench(gains), limits={"time": 60})
    assert first.best.options == {"channels_last": True}
    earlier = [trial._replace(resumed=True) for trial in first.trials]
    second = search(OptionBench(gains), earlier=earlier)
    assert second.best.options == {"channels_last": True, "compile": True}
    assert {t.tried.name for t in second.trials if t.tried and not t.resumed} == {"compile"}


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_other_samplers_take_options(sampler):
    bench, limits = OptionBench({"channels_last": 1.3}), {"max_batch_size": 16}
    result = search(bench, options=["channels_last"], sampler=sampler, limits=limits)
    assert result.best.options == {"channels_last": True}


def test_every_display_names_the_options():
    gains = {"channels_last": 1.3, "threads": 1.2, "compile": 1.5}
    result = search(OptionBench(gains), CPU._replace(threads=2, cores=2))
    report = Report(
        spec=result.spec,
        status="succeeded",
        stop_reason="converged",
        elapsed_seconds=1,
        recommendation=result.best,
        trials=result.trials,
    )
    assert "with channels_last + threads=1 + compile on cpu" in rows.headline(report)
    series = {row.series for row in rows.trial_rows(report.trials)}
    assert len(series) == len({Point.of(trial).variant for trial in report.trials})
    facts = rows.facts(report)
    steps = [fact.label for fact in facts["From the baseline to the answer"]]
    assert steps[1:4] == ["2. channels_last", "3. threads=1", "4. compile"]
    assert "pays back after" in str(facts["Options tried"][-1])
    assert tables.trials_csv(report.spec, report.trials).count(",channels_last threads=1 compile\r")
    best = report.to_optuna().best_params
    assert (best["dtype"], best["compile"], best["threads"]) == ("fp32", True, 1)
