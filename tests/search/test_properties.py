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


@settings(
    max_examples=200,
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
)
def test_the_answer_was_measured_and_obeys_every_limit(bench, limits, dtypes, objective, sampler):
    try:
        result = Result(bench, dtypes, limits=limits, objective=objective, sampler=sampler)
    except BatchfitError:  # the limits leave no batch size
        assume(False)
    asked, best = result.spec.limits, result.best
    assert len(result.trials) < 150
    assert all(asked.min_batch_size <= t.batch_size <= asked.max_batch_size for t in result.trials)
    if best is None:
        if result.outcome.stop_reason != "time_limit":
            assert explain_failure(result.outcome).message
        return
    point = (best.batch_size, best.dtype)
    visits = [trial for trial in result.trials if (trial.batch_size, trial.dtype) == point]
    assert all(trial.status in ("ok", "pruned") for trial in visits)
    assert best.samples_per_second in [trial.samples_per_second for trial in visits]
    assert best.batch_size % asked.multiple_of == 0
    assert bench.memory(*point) <= bench.budget * (1 - asked.headroom) + 1
    assert bench.fails(*point) is None
    if asked.effective_batch_size:
        assert best.batch_size * best.accumulation_steps == asked.effective_batch_size
    if asked.latency_ms:
        assert best.latency_ms.p95 <= asked.latency_ms
