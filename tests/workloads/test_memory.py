"""The answer fits, whatever form the memory takes."""

import re

import pytest

import batchfit
from support import MIB, REPOSITORY, resting_memory, tune, warnings_of


def test_a_brief_spike_bounds_the_largest_batch_and_headroom_is_kept():
    budget = resting_memory() + 400 * MIB
    limits = {"memory": budget, "max_batch_size": 256}
    report = tune("Spiky", limits=limits, objective="largest")
    best = report.recommendation
    room = (0.9 * budget - resting_memory()) / (16 * MIB)
    assert room - 5 <= best.batch_size <= room + 1
    assert best.confirmed
    assert best.peak_memory_bytes <= 0.9 * budget == 0.9 * report.memory_budget_bytes
    # A forked probe must weigh what the newly started one does.
    peaks = [t.peak_memory_bytes for t in report.trials if t.batch_size == best.batch_size]
    assert max(peaks) - min(peaks) < 48 * MIB


def test_a_probe_that_never_raises_is_stopped_at_the_budget():
    limits = {"memory": resting_memory() + 250 * MIB, "max_batch_size": 8, "multiple_of": 2}
    report = tune("Greedy", limits=limits, objective="largest")
    (stopped,) = (trial for trial in report.trials if trial.status != "ok")
    assert (stopped.batch_size, stopped.status) == (8, "over_budget")
    assert stopped.message.startswith("stopped at")
    assert report.recommendation.batch_size < 8


def test_optimizer_state_is_counted_although_the_scaler_skips_the_first_steps():
    optimizer = "python:models.py:heavy_optimizer"
    report = tune("Overflowing", limits={"max_batch_size": 1}, dtypes=["fp16"], optimizer=optimizer)
    assert report.trials[0].peak_memory_bytes > resting_memory() + 180 * MIB
    # Neither those skips nor the model's dropout is a numerics alarm.
    assert report.recommendation.confirmed
    assert "numerics_partial" not in warnings_of(report)


@pytest.mark.long
@pytest.mark.as_shipped
def test_a_failed_confirmation_falls_back_to_the_next_candidate():
    limits = {"memory": resting_memory() + 300 * MIB, "max_batch_size": 8, "multiple_of": 4}
    report = tune("LateSpike", {"pause": 0.02}, limits, objective="largest")
    confirmations = [(t.batch_size, t.status) for t in report.trials if t.purpose == "confirm"]
    assert confirmations == [(8, "over_budget"), (4, "ok")]
    assert (report.recommendation.batch_size, report.recommendation.confirmed) == (4, True)
    assert "batch size 8" in warnings_of(report)["fell_back"]


def test_memory_that_survives_a_trial_does_not_count_against_the_next():
    report = tune(
        "Hoarder", limits={"max_batch_size": 4}, sampler="grid", seed=3, objective="largest"
    )
    order = [trial.batch_size for trial in report.trials]
    assert order[:3] == [1, 2, 4]
    small, hoarding, after = (trial.peak_memory_bytes for trial in report.trials[:3])
    assert hoarding > small + 250 * MIB
    assert after < small + 50 * MIB


@pytest.mark.long
def test_a_leak_is_reported_in_bytes_per_step():
    report = tune("Leaky", {"pause": 0.02}, {"max_batch_size": 1})
    growth = re.search(r"by ([\d,]+) bytes per step", warnings_of(report)["memory_leak"])[1]
    assert int(growth.replace(",", "")) == pytest.approx(MIB, rel=0.1)


def test_when_nothing_fits_the_error_says_how_much_is_needed():
    report = tune("Plain", limits={"memory": "64MiB"})
    assert (report.status, report.error.code, report.recommendation) == (
        "failed",
        "nothing_fits",
        None,
    )
    needed = report.trials[0].peak_memory_bytes
    assert needed == pytest.approx(resting_memory(), rel=0.1)
    assert f"needs {needed / MIB:.0f} MiB" in report.error.message


@pytest.mark.long
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_src_project_runs_and_its_loader_workers_are_counted(start_method):
    report = batchfit.tune(
        model="python:src/shop/net.py:build",
        dataset={"source": "python:shop.feed:loader", "args": {"start_method": start_method}},
        root=REPOSITORY / "tests/projects/layered",
        device="cpu",
        dtypes="fp32",
        limits={"max_batch_size": 1},
    )
    extra = report.recommendation.peak_memory_bytes - resting_memory()
    # Both caches of 300 MiB, and none of the pages that the workers share.
    assert 580 * MIB < extra < (800 if start_method == "fork" else 1500) * MIB
    assert set(report.workload.files) == {f"src/shop/{n}.py" for n in ("__init__", "feed", "net")}
