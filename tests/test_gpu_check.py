"""gpu-check fails when it should. CI runs its real cases on the CPU."""

import importlib

import pytest

import batchfit
from support import REPOSITORY, stand_in


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks/gpu_check")
    return importlib.import_module("checking")


def test_a_warning_fails_a_case_unless_it_is_expected(checking):
    spec = stand_in(limits={"max_batch_size": 2, "memory": "1000GiB"})
    report = batchfit.tune(spec).model_dump(mode="json")
    check = checking.Check(report["environment"]["devices"][0], 60)
    with pytest.raises(checking.Failed, match="warning budget_reduced"):
        check.judge(report)
    assert check.judge(report, warns=("budget_reduced", "numerics_partial")) is report
    with pytest.raises(checking.Failed, match=r"flops\.share is missing"):
        checking.require_figures(report, "samples_per_second", "flops.share")


def test_a_case_that_crashes_or_hangs_fails(checking):
    with pytest.raises(checking.Failed, match="ZeroDivisionError"):
        checking.Check({}, 60).json("-c", "1 / 0")
    with pytest.raises(checking.Failed, match="no end"):
        checking.Check({}, 0.1).python("-c", "import time; time.sleep(60)")
