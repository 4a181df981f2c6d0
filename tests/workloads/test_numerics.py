"""A fast dtype wins only if it is also right."""

import re

from support import tune, warnings_of


def test_dtypes_that_are_fast_but_wrong_lose_to_fp32():
    limits = {"min_batch_size": 4}
    report = tune("WrongInHalf", limits=limits, dtypes=["fp32", "bf16", "fp16"])
    failures = {t.dtype: t.message for t in report.trials if t.status == "numerics"}
    assert "NaN or infinite" in failures["fp16"]
    assert int(re.search(r"bf16 differs from fp32 by (\d+)%", failures["bf16"])[1]) > 20
    assert (report.recommendation.dtype, report.recommendation.confirmed) == ("fp32", True)


def test_a_dtype_that_did_not_really_run_is_unsupported():
    report = tune("RefusesAutocast", dtypes=["bf16", "tf32"])
    assert report.error.code == "unsupported"
    messages = {trial.dtype: trial.message for trial in report.trials}
    assert "ran in torch.float32" in messages["bf16"]
    assert "has no tf32" in messages["tf32"]


def test_fp32_running_out_of_memory_leaves_the_other_dtypes_with_a_partial_check():
    report = tune("HugeInFp32", limits={"max_batch_size": 1}, dtypes=["fp32", "bf16"])
    assert (report.trials[0].dtype, report.trials[0].status) == ("fp32", "oom")
    assert (report.recommendation.dtype, report.recommendation.confirmed) == ("bf16", True)
    assert "are finite" in warnings_of(report)["numerics_partial"]


def test_inference_in_cast_weights_passes_and_its_latency_is_confirmed():
    limits = {"latency_ms": "2s", "max_batch_size": 2}
    report = tune("Plain", limits=limits, mode="infer", dtypes=["bf16-true"])
    best = report.recommendation
    assert (best.dtype, best.confirmed, best.latency_ms.calls) == ("bf16-true", True, 100)
    assert 0 < best.latency_ms.p50 <= best.latency_ms.p95
