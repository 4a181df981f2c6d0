"""The search on real prompts whose answers end early, against a plain pass over them."""

import random
from dataclasses import replace

import pytest

from batchfit import Trial
from batchfit._search.history import History
from batchfit_probe.protocol.messages import Answered, Call, Calls
from stand_in_bench import GIB, Result, StandInBench

_LIMIT, _SHORTCUT_TOKENS = 64, 13
_CHANCE = random.Random(1)
_STRAGGLERS = [_LIMIT if n % 40 == 17 else 4 for n in range(640)]
_UNIFORM = [_CHANCE.randint(1, _LIMIT) for _ in range(20_000)]
_SKEWED = [min(_LIMIT, 2 + int(_CHANCE.expovariate(1 / 8))) for _ in range(20_000)]


class Answering(StandInBench):
    """A token takes 3 ms and `row` for each prompt; in a real call, `bias` times that."""

    prompts_vary = False

    def __init__(self, lengths, shuffled=False, row=0.0006, bias=1.1, scale=1):
        self.token = lambda size: scale * (0.003 + row * size)
        super().__init__(lambda size, dtype: _SHORTCUT_TOKENS * self.token(size))
        self.generator, self.lengths, self.shuffled, self.bias = self, lengths, shuffled, bias
        self.sample = random.Random(0).sample(range(len(lengths)), len(lengths))

    def run(self, steps):
        block = super().run(steps)
        token = block.seconds / _SHORTCUT_TOKENS
        parts = token, *[token * (_LIMIT - 1) / 2] * 2
        estimate = {"seconds": sum(parts), "seconds_at_limit": parts}
        return replace(block, spent_seconds=block.seconds, **estimate)

    def generate(self, count, seconds, in_full, on_longest):
        token = self.token(size := self.point.batch_size)
        self.spend(count * token * (_LIMIT if in_full else _SHORTCUT_TOKENS))
        return Calls([Call(size, size * _LIMIT, _LIMIT * token, token, token)] * count, GIB)

    def answer(self, start, seconds, with_estimate):
        size, count = self.point.batch_size, len(self.lengths)
        positions = [self.sample[(start + n) % count] for n in range(size)]
        found = [(at, self.lengths[at], self.lengths[at]) for at in positions]
        steps = max(answer[1] for answer in found)
        self.spend(seconds := self.bias * steps * self.token(size))
        return Answered(count, self.shuffled, _LIMIT, found[: count - start], steps, seconds)

    def plain_rate(self, size):
        lengths = [self.lengths[at] for at in self.sample] if self.shuffled else self.lengths
        batches = [lengths[at : at + size] for at in range(0, len(lengths), size)]
        return len(lengths) / self.bias / sum(max(b) * self.token(len(b)) for b in batches)


def _tune(bench, time=120, **limits):
    limits = {"time": time, "max_batch_size": 256} | limits
    keys = {"model": "hf:stand/in", "mode": "generate", "baseline": {"batch_size": 4}}
    return Result(bench, limits=limits, **keys)


@pytest.mark.parametrize(
    ("lengths", "keys"),
    [
        pytest.param(_STRAGGLERS, {}, id="stragglers"),
        pytest.param(_STRAGGLERS, {"row": 1e-5}, id="stragglers with rows nearly free"),
        pytest.param(sorted(_STRAGGLERS * 2), {}, id="stragglers together"),
        pytest.param(_UNIFORM, {}, id="uniform"),
        pytest.param(_SKEWED, {}, id="skewed"),
        pytest.param(sorted(_SKEWED), {}, id="sorted"),
        pytest.param(sorted(_SKEWED), {"shuffled": True}, id="sorted, then shuffled"),
        pytest.param([4] * 5000, {}, id="all short"),
        pytest.param([_LIMIT] * 5000, {}, id="all at the limit"),
    ],
)
def test_the_answer_and_its_rates_are_those_of_a_plain_pass(lengths, keys):
    best = _tune(bench := Answering(lengths, **keys)).best
    real = bench.plain_rate(best.batch_size)
    assert real >= 0.9 * max(bench.plain_rate(2**power) for power in range(9))
    assert (best.confirmed, best.estimated) == (True, False)
    assert best.samples_per_second == pytest.approx(real, rel=0.12)
    assert best.tokens_per_second == pytest.approx(real * sum(lengths) / len(lengths), rel=0.12)
    assert best.speedup == pytest.approx(real / bench.plain_rate(4), rel=0.12)


def test_limits_hold_for_an_answer_that_runs_to_the_limit():
    best = _tune(bench := Answering([4] * 5000), latency_ms=2000).best
    assert 1400 < best.latency_ms.p95 == 1000 * _LIMIT * bench.token(best.batch_size) <= 2000


def test_answers_that_all_reach_the_limit_are_hardly_sampled_in_the_search():
    trials = _tune(Answering([_LIMIT] * 5000)).trials
    searched = [t.answers for t in trials if t.answers and t.purpose == "search"]
    assert sum(len(answers.lengths) for answers in searched) == 8


@pytest.mark.parametrize("time", [15, 30, 60, 120, 240])
def test_with_little_time_no_slower_size_is_advised(time):
    result = _tune(bench := Answering(_STRAGGLERS * 10, scale=20), time)
    assert bench.plain_rate(result.best.batch_size) >= 0.95 * bench.plain_rate(4)


def test_without_any_answer_the_report_says_so_and_claims_no_gain():
    bench = Answering(_STRAGGLERS, bias=1e5)
    result = _tune(bench)
    assert (result.best.batch_size, result.best.estimated) == (4, True)
    assert "No prompt was answered" in result.warnings["few_answers"]


def test_rates_are_rebuilt_from_trials_as_they_were_stored_one_by_one():
    result = _tune(Answering(_SKEWED))
    question = result.outcome.history.question
    stored = [
        History(result.trials[: n + 1], question).trials[n] for n in range(len(result.trials))
    ]
    read = [Trial.model_validate_json(trial.model_dump_json()) for trial in stored]
    rates = [trial.samples_per_second for trial in result.trials]
    assert [trial.samples_per_second for trial in read] != rates
    assert [trial.samples_per_second for trial in History(read, question).trials] == rates
