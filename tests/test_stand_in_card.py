"""Whole jobs on a stand-in that behaves like a GPU: it caches memory and queues its work."""

import importlib
from dataclasses import replace

import pytest

from support import REPOSITORY

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("waiting")]


@pytest.fixture
def truth(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/projects/card")
    return importlib.import_module("stand_in_card.truth")


@pytest.fixture
def quick(truth):
    """An 8 GiB GPU that starts at once."""
    hardware = truth.Hardware(total_mib=8192, import_seconds=0, context_seconds=0.1)
    costs = truth.Costs(host_ms=2, fixed_ms=20, sample_ms=0.2, search_seconds=0.05)
    return truth.Workload(hardware, costs)


def test_the_largest_half_precision_batch_holds_in_a_plain_loop(truth, quick, tmp_path):
    """Its fp32 reference does not fit, as is usual, and that is no cause for a warning."""
    workload = replace(quick, memory_mib=4096)
    report = workload.tune(tmp_path, dtypes=["fp32", "bf16"], objective="largest")
    best = report["recommendation"]
    assert (best["dtype"], best["confirmed"]) == ("bf16", True)
    assert not workload.fits(best["batch_size"], "fp32")
    assert best["peak_memory_bytes"] == workload.memory(best["batch_size"], "bf16")
    assert 0.75 < best["peak_memory_bytes"] / workload.budget <= 0.9
    assert workload.false_warnings(report) == []
    # Timing the launches, and not the queued work, would give many times this rate.
    assert best["samples_per_second"] < 1.25 * workload.rate(best["batch_size"], "bf16")


def test_a_poisoned_process_is_replaced_and_the_answer_stays_below(truth, quick, tmp_path):
    workload = replace(quick, costs=replace(quick.costs, faults_above=20))
    keys = {"dtypes": "fp32", "objective": "largest", "limits": {"multiple_of": 8}}
    report = workload.tune(tmp_path, **keys)
    assert (report["recommendation"]["batch_size"], report["status"]) == (16, "succeeded")
    assert {t["status"] for t in report["trials"] if t["batch_size"] > 20} == {"crashed"}
    assert {t["status"] for t in report["trials"] if t["batch_size"] < 20} == {"ok"}
    assert "ceiling" in [warning["code"] for warning in report["warnings"]]


def test_the_end_is_planned_with_what_a_new_context_costs(truth, quick, tmp_path):
    """Each of the last three runs needs one, and no search trial has shown what that takes."""
    hardware = replace(quick.hardware, context_seconds=4)
    workload = replace(quick, hardware=hardware, costs=replace(quick.costs, search_seconds=1))
    report = replace(workload, seconds=40).tune(tmp_path, mode="infer")
    assert (report["stop_reason"], report["recommendation"]["confirmed"]) == ("time_limit", True)
