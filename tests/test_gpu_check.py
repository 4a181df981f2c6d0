"""gpu-check's cases pass on the CPU, and it fails when it should."""

import functools
import importlib
import re

import pytest

import batchfit
from support import REPOSITORY, stand_in, tune

_FOLDER = REPOSITORY / "benchmarks/gpu_check"
# Those for any device, less those that `.ci/run` gives to `make gpu-check` itself.
_CASES = re.findall(r"@case\(\d+\)\ndef (\w+)", (_FOLDER / "cases.py").read_text())
_CASES = [name for name in _CASES if name not in ("doctor", "contract", "script", "live_model")]


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.syspath_prepend(_FOLDER)
    return importlib.import_module("checking")


@functools.cache
def _processor():
    return tune("Plain", limits={"max_batch_size": 1}).environment.devices[0].model_dump()


@pytest.mark.long
@pytest.mark.xdist_group("gpu-check")
@pytest.mark.parametrize("name", _CASES)
def test_a_case_passes_on_the_cpu(checking, name):
    class Here(checking.Check):
        def report_of(self, spec):
            return batchfit.tune(spec).model_dump(mode="json")

    importlib.import_module("cases").CASES[name].run(Here(_processor(), 600))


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
