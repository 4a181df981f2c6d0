"""The search for generation, on a stand-in whose shortcut takes a twentieth of a call."""

from dataclasses import replace

import pytest

from batchfit import Spec, SpecError
from batchfit._analysis.conclusion import explain_failure
from batchfit_probe.protocol.messages import Call, Calls, Failure
from stand_in_bench import GIB, Result, StandInBench

# How much slower a real call is than its estimate.
_BIAS = 1.08


class Generating(StandInBench):
    prompts_vary = False

    def __init__(self, scale=1, full_calls_fit_up_to=2**20):
        super().__init__(lambda size, dtype: scale * (0.4 + 0.01 * size))
        self.generator = self
        self.most, self.full_sizes = full_calls_fit_up_to, []

    def run(self, steps):
        block = super().run(steps)
        estimate = {"seconds": 20 * block.seconds, "spent_seconds": block.seconds}
        return replace(block, tokens=100 * block.samples, **estimate)

    def generate(self, count, seconds, in_full, on_longest):
        size, whole = self.point.batch_size, 20 * self.seconds(*self.point[:2])
        if in_full:
            self.full_sizes.append(size)
            if size > self.most:
                raise Failure("oom", "out of memory")
        whole *= _BIAS if in_full else 1
        self.spend(count * whole / (1 if in_full else 20))
        return Calls([Call(size, 100 * size, whole, whole / 10, whole / 110)] * count, GIB)


def _tune(bench, **keys):
    return Result(bench, model="hf:stand/in", mode="generate", **keys)


def test_one_real_call_gives_the_rate_and_the_gain_stays_that_of_the_turns():
    result = _tune(bench := Generating())
    best = result.best
    assert (bench.full_sizes, best.confirmed, best.estimated) == ([best.batch_size], True, False)
    assert best.batch_size >= 256
    real = best.batch_size / (20 * _BIAS * bench.seconds(best.batch_size, ""))
    assert (best.samples_per_second, best.tokens_per_second) == pytest.approx((real, 100 * real))
    assert best.baseline.samples_per_second == pytest.approx(real / best.speedup)
    assert best.speedup == pytest.approx(_BIAS * real / (32 / 20 / bench.seconds(32, "")))


def test_without_time_for_a_real_call_the_answer_says_that_it_is_an_estimate():
    result = _tune(bench := Generating(scale=20), limits={"time": 200, "min_batch_size": 8})
    assert (bench.full_sizes, result.best.estimated) == ([], True)
    assert "an estimated" in result.best.reason
    assert "Raise `limits.time`" in result.warnings["estimated"]


def test_a_real_call_that_does_not_fit_undoes_the_estimate():
    result = _tune(Generating(full_calls_fit_up_to=100), limits={"max_batch_size": 128})
    assert (result.best.batch_size <= 100, result.best.estimated) == (True, False)
    assert "fell_back" in result.warnings


def test_a_baseline_that_stays_gets_a_real_call_too():
    bench = Generating()
    bench.seconds = lambda size, dtype: 0.01 * size
    best = _tune(bench, baseline={"batch_size": 8}).best
    assert (best.verdict, best.estimated, bench.full_sizes[-1]) == ("keep", False, 8)


@pytest.mark.parametrize(
    ("key", "ms"), [("latency", 22e3), ("first_token", 2200), ("per_token", 200)]
)
def test_each_limit_binds_and_is_named_when_nothing_meets_it(key, ms):
    best = _tune(Generating(), limits={f"{key}_ms": ms}).best
    found = best.latency_ms.p95 if key == "latency" else getattr(best, f"{key}_ms")
    assert 0.7 * ms < found <= ms
    error = explain_failure(_tune(Generating(), limits={f"{key}_ms": ms / 10}).outcome)
    assert (error.code, f"`limits.{key}_ms: " in error.message) == ("latency_unreachable", True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mode": "infer", "dataset.new_tokens": 8}, "dataset.new_tokens.*set `mode: generate`"),
        ({"mode": "train", "limits.per_token_ms": 8}, "limits.per_token_ms.*set `mode: generate`"),
        ({"model.generation": {"max_new_tokens": 8}}, "use `dataset.new_tokens`"),
        ({"model": "script:write.py"}, "inside a script"),
        ({"model": "timm:resnet18"}, "needs a PyTorch model with that method"),
        ({"compile": True}, "cache_implementation"),
        ({"options": "threads,compile"}, "options: compile does not reach"),
        ({"optimizer": "sgd"}, "has no effect"),
    ],
)
def test_keys_that_make_no_sense_together_are_refused(keys, words):
    with pytest.raises(SpecError, match=words):
        Spec.load({"model": "hf:stand/in", "mode": "generate"}, keys)
