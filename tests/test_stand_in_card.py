"""Whole jobs on a stand-in that behaves like a card, and proof that it does."""

import importlib
import time
from dataclasses import replace

import pytest

from support import MIB, REPOSITORY


@pytest.fixture
def truth(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/projects/card")
    return importlib.import_module("stand_in_card.truth")


@pytest.fixture
def quick(truth):
    """An 8 GiB card that starts at once."""
    hardware = truth.Hardware(total_mib=8192, import_seconds=0, context_seconds=0.1)
    costs = truth.Costs(host_ms=2, fixed_ms=20, sample_ms=0.2, search_seconds=0.05)
    return truth.Workload(hardware, costs)


def test_one_live_block_keeps_its_segment_from_being_used_or_returned(truth, quick):
    card = truth.Card(quick.hardware)
    card.set_per_process_memory_fraction(1000 / 8192)
    card.tensor(900 * MIB)
    pin = card.tensor(20 * MIB)
    with pytest.raises(truth.OutOfMemoryError):
        card.tensor(890 * MIB)
    assert (card.memory_allocated(), card.true_peak()) == (20 * MIB, (300 + 900) * MIB)
    del pin
    card.tensor(990 * MIB)
    assert card.memory_reserved() == 990 * MIB


def test_work_is_queued_and_a_fault_shows_late_and_for_good(truth, quick):
    waits = []
    card = truth.Card(quick.hardware, sleep=waits.append)
    start = time.monotonic()
    card.launch(0, 1000, faults=True)
    assert sum(waits) == quick.hardware.context_seconds
    for use in (card.synchronize, lambda: card.tensor(1)):
        with pytest.raises(RuntimeError, match="illegal memory access"):
            use()
    assert waits[-1] > 900 - (time.monotonic() - start)


@pytest.mark.long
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


@pytest.mark.long
def test_a_poisoned_process_is_replaced_and_the_answer_stays_below(truth, quick, tmp_path):
    workload = replace(quick, costs=replace(quick.costs, faults_above=20))
    keys = {"dtypes": "fp32", "objective": "largest", "limits": {"multiple_of": 8}}
    report = workload.tune(tmp_path, **keys)
    assert (report["recommendation"]["batch_size"], report["status"]) == (16, "succeeded")
    assert {t["status"] for t in report["trials"] if t["batch_size"] > 20} == {"crashed"}
    assert {t["status"] for t in report["trials"] if t["batch_size"] < 20} == {"ok"}
    assert "ceiling" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.long
def test_the_end_is_planned_with_what_a_new_context_costs(truth, quick, tmp_path):
    """Each of the last three runs needs one, and no search trial has shown what that takes."""
    hardware = replace(quick.hardware, context_seconds=4)
    workload = replace(quick, hardware=hardware, costs=replace(quick.costs, search_seconds=1))
    report = replace(workload, seconds=40).tune(tmp_path, mode="infer")
    assert (report["stop_reason"], report["recommendation"]["confirmed"]) == ("time_limit", True)
