"""Real data, and the training recipe around it."""

import copy
import itertools

import numpy
import pytest
from PIL import Image

import batchfit
from support import MIB, descriptor, resting_memory, tune, warnings_of


@pytest.mark.long
def test_memory_is_sized_on_the_worst_batch_and_speed_on_typical_ones(tmp_path):
    log = tmp_path / "shapes"
    dataset = {"source": "python:data.py:sentences", "args": {"size": 2000}}
    limits = {"min_batch_size": 8, "max_batch_size": 8}
    report = tune(
        "Sequences", {"log_file": str(log)}, limits, dataset=dataset, objective="throughput"
    )
    assert report.error is None, report.error
    assert (report.workload.samples_scanned, report.workload.samples_vary_in_size) == (2000, True)
    assert report.recommendation.peak_memory_bytes > resting_memory() + 80 * MIB
    lengths = [int(line.split()[1]) for line in log.read_text().splitlines()]
    assert lengths[0] == 3000
    assert lengths.count(3000) < len(lengths) / 2
    assert "partial_scan" not in warnings_of(report)


@pytest.mark.long
def test_a_large_dataset_is_scanned_in_part_and_the_share_is_reported():
    dataset = {"source": "python:data.py:sentences", "args": {"size": 10**7}}
    report = tune("Sequences", limits={"max_batch_size": 1}, dataset=dataset)
    scanned = report.workload.samples_scanned
    assert 0 < scanned <= 50_000
    assert (
        f"{scanned:,} ({scanned / 10**7:.1%} of 10,000,000)" in warnings_of(report)["partial_scan"]
    )


def test_batch_norm_makes_a_floor_and_the_recipe_is_warned_of():
    dataset = {"source": "python:data.py:table", "args": {"size": 25}}
    report = tune("normalised", limits={"max_batch_size": 8}, dataset=dataset, objective="largest")
    assert (report.trials[0].batch_size, report.trials[0].status) == (1, "size_limit")
    assert (report.recommendation.batch_size, report.recommendation.steps_per_epoch) == (8, 4)
    warnings = warnings_of(report)
    assert {"batch_of_one", "last_batch_of_one", "few_updates"} <= set(warnings)
    assert "4 steps per epoch" in warnings["recipe_change"]
    assert "memory_leak" not in warnings


def test_an_npz_file_bounds_the_batch_by_its_size(tmp_path):
    numpy.savez(tmp_path / "rows.npz", x=numpy.random.rand(11, 8), y=numpy.arange(11) % 4)
    dataset = {"source": f"npz:{tmp_path / 'rows.npz'}"}
    report = tune("Plain", limits={"max_batch_size": 512}, dataset=dataset, objective="largest")
    assert (
        max(trial.batch_size for trial in report.trials) == report.recommendation.batch_size == 11
    )


@pytest.mark.long
def test_an_image_folder_is_read_at_the_size_asked_for(tmp_path):
    for label, number in itertools.product("ab", range(3)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.new("RGB", (20 + number, 30)).save(tmp_path / label / f"{number}.jpg")
    dataset = {"source": f"imagefolder:{tmp_path}", "args": {"image_size": 16}}
    report = tune("pixels", limits={"max_batch_size": 1}, dataset=dataset)
    assert (report.workload.dataset_size, report.workload.input_shapes) == (6, [[1, 3, 16, 16]])
    assert report.recommendation.confirmed


def test_an_effective_batch_size_is_kept_exactly_with_a_custom_loss_and_optimizer(tmp_path):
    log = tmp_path / "steps"
    spec = descriptor(
        "Plain",
        {"log_file": str(log), "pause": 0.02},
        {"effective_batch_size": 24, "max_batch_size": 5, "min_batch_size": 3},
        dataset={"batch": "python:data.py:pairs"},
        loss="python:models.py:paired_loss",
        optimizer="python:models.py:CountingSGD",
        world_size=2,
    )
    before = copy.deepcopy(spec)
    report = batchfit.tune(spec, seed=1)
    assert spec == before
    best = report.recommendation
    assert best.batch_size * best.accumulation_steps * 2 == 24
    # The confirmation runs whole steps; this loss calls the model twice per batch.
    last_step = log.read_text().split("update\n")[-2]
    assert len(last_step.splitlines()) == 2 * best.accumulation_steps
    assert "one_device_measured" in warnings_of(report)
    assert "recipe_change" not in warnings_of(report)


def test_lists_of_differently_sized_tensors_reach_a_model_that_returns_its_own_losses():
    dataset = {"batch": "python:data.py:ragged_images"}
    report = tune("Detector", limits={"min_batch_size": 3, "max_batch_size": 3}, dataset=dataset)
    assert report.workload.input_shapes == [[3, 8, 12], [3, 9, 12], [3, 10, 12]]
    assert {t.samples / t.steps for trial in report.trials for t in trial.timings} == {3}


@pytest.mark.parametrize(
    ("model", "batch"), [("TwoInputs", "nested_tuple"), ("OwnLoss", "keywords")]
)
def test_tuples_and_dicts_with_integer_ids_reach_the_model(model, batch):
    report = tune(model, limits={"max_batch_size": 1}, dataset={"batch": f"python:data.py:{batch}"})
    assert report.workload.input_shapes[:2] == [[1, 8], [1, 6]]
    assert report.recommendation.confirmed


@pytest.mark.long
def test_a_lightning_module_runs_its_own_step_and_optimizer(tmp_path):
    log = tmp_path / "updates"
    spec = descriptor("Automatic", {"log_file": str(log)}, {"max_batch_size": 1})
    report = batchfit.tune(spec, model={"source": "python:lit.py:Automatic"})
    assert report.recommendation.confirmed
    timed = sum(timing.steps for trial in report.trials for timing in trial.timings)
    assert len(log.read_text().splitlines()) > timed
