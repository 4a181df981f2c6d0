"""Over random curves and limits, the search ends with a measured answer that obeys them all."""

import math

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from batchfit import BatchfitError
from batchfit._analysis.conclusion import explain_failure
from stand_in_bench import GIB, Result, StandInBench

_LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "min_batch_size": st.integers(1, 40),
        "max_batch_size": st.integers(40, 5000),
        "multiple_of": st.sampled_from([2, 3, 8, 20]),
        "effective_batch_size": st.sampled_from([96, 120, 1024]),
        "headroom": st.sampled_from([0, 0.3]),
        "latency_ms": st.floats(1, 2000),
        "time": st.floats(4, 200),
    },
)


@st.composite
def _benches(draw):
    fixed, each = (10 ** draw(st.floats(-4, -0.5)) for _ in range(2))
    bumps = draw(st.lists(st.floats(0.7, 2), min_size=17, max_size=17))
    half_speed = draw(st.floats(0.3, 6))
    resting, per_sample = draw(st.floats(0.1, 7.5)) * GIB, 2 ** draw(st.floats(10, 29))
    jump_at, ceiling, floor = (
        draw(st.integers(2, 500)),
        draw(st.integers(2, 9999)),
        draw(st.booleans()),
    )
    failure = draw(st.sampled_from(["oom", "crashed", "timeout", "size_limit", "error"]))
    return StandInBench(
        lambda size, dtype: (
            (fixed + each * size)
            * bumps[int(math.log2(size))]
            * (1 if dtype == "fp32" else half_speed)
        ),
        lambda size, dtype: resting + per_sample * size + (size >= jump_at) * GIB / 2,
        noise=draw(st.floats(0, 0.2)),
        fails=lambda size, _: (
            failure if size > ceiling else "error" if floor and size == 1 else None
        ),
        seed=draw(st.integers(0, 99)),
    )


def _plainly_fits(bench, question):
    """Whether the smallest size that is not a batch of one is well within every limit."""
    size, dtype = question.sizes.above(1), question.variants[0].dtype
    slowest = 3000 * max(bench.seconds(n, dtype) for n in (size or 1, question.sizes.values[0]))
    is_quick = slowest < (question.limits.latency_ms or math.inf)
    fits = size and bench.memory(size, dtype) < question.memory_target
    return fits and is_quick and not bench.fails(size, dtype)


def _met_the_limits(result):
    """Whether the baseline is allowed, and every run of it passed."""
    question = result.outcome.history.question
    runs = [t for t in result.trials if (t.batch_size, t.dtype) == question.baseline[:2]]
    statuses = {trial.status for trial in runs} - {"interrupted"}
    return question.allows(question.baseline) and statuses and statuses <= {"ok", "pruned"}


@settings(
    max_examples=120,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    _benches(),
    _LIMITS,
    st.sampled_from([("fp32",), ("fp32", "bf16"), ("bf16", "fp16")]),
    st.sampled_from(["throughput", "largest"]),
    st.sampled_from(["guided", "guided", "guided", "random", "grid"]),
    st.fixed_dictionaries(
        {
            "batch_size": st.sampled_from([None, None, 1, 7, 24, 50, 120, 961]),
            "dtype": st.sampled_from([None, None, "fp32", "bf16"]),
        }
    ),
)
def test_the_answer_was_measured_and_obeys_every_limit(
    bench, limits, dtypes, objective, sampler, today
):
    keys = {"objective": objective, "sampler": sampler, "baseline": today}
    try:
        result = Result(bench, dtypes, limits=limits, **keys)
    except BatchfitError:  # the limits leave no batch size
        assume(False)
    asked, best = result.spec.limits, result.best
    assert len(result.trials) < 150
    assert all(asked.min_batch_size <= t.batch_size <= asked.max_batch_size for t in result.trials)
    assert bench.clock <= asked.time
    if best is None:
        if result.outcome.stop_reason != "time_limit":
            assert explain_failure(result.outcome).message
            assert not _plainly_fits(bench, result.outcome.history.question)
        return
    point = (best.batch_size, best.dtype)
    visits = [t for t in result.trials if (t.batch_size, t.dtype) == point]
    visits = [trial for trial in visits if trial.status != "interrupted"]
    assert all(trial.status in ("ok", "pruned") for trial in visits)
    rates = [trial.samples_per_second for trial in visits]
    assert 0.999 * min(rates) <= best.samples_per_second <= 1.001 * max(rates)
    assert best.reason.startswith(best.verdict.capitalize()) or objective == "largest"
    if objective == "throughput" and _met_the_limits(result):
        assert best.speedup >= 1
    assert best.batch_size % asked.multiple_of == 0
    assert bench.memory(*point) <= bench.budget * (1 - asked.headroom) + 1
    assert bench.fails(*point) is None
    if asked.effective_batch_size:
        assert best.batch_size * best.accumulation_steps == asked.effective_batch_size
    if asked.latency_ms:
        assert best.latency_ms.p95 <= asked.latency_ms
