"""Constructed workloads get the right diagnosis. Their costs are sleeps, far enough apart that a
busy machine cannot change the verdict."""

import sys
import time
from types import SimpleNamespace

import pytest

import batchfit
from batchfit._render.tables import report_markdown
from support import MIB, resting_memory, run_command, stand_in, tune, warnings_of


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    monkeypatch.setenv("STAND_IN_CARD", "Stand-in A100")


def _advice(report):
    return {note.code: note.message for note in report.advice}


def test_a_slow_loader_is_the_bottleneck_and_workers_are_advised():
    limits = {"min_batch_size": 8, "max_batch_size": 8}
    dataset = {"source": "python:data.py:slow_rows"}
    report = tune("Plain", {"pause": 0.02}, limits, dataset=dataset, price_per_hour="$3.60")
    best, step = report.recommendation, report.recommendation.step
    assert (best.bottleneck, step.transfer_ms, step.device_utilization) == ("input", None, None)
    assert step.data_wait_ms > step.compute_ms
    assert best.loader.workers >= 2
    assert best.loader.samples_per_second > step.end_to_end_samples_per_second
    assert f"num_workers={best.loader.workers}" in _advice(report)["tune_loader"]
    assert f"num_workers={best.loader.workers}" in report.snippet()
    # Waiting for data is paid for too.
    assert best.seconds_per_epoch == pytest.approx(1000 / best.loader.samples_per_second)
    assert best.cost_per_epoch == pytest.approx(best.seconds_per_epoch / 1000)
    assert best.cost_per_million_samples == pytest.approx(1000 * best.cost_per_epoch)


def test_a_tiny_model_is_bound_by_overhead_and_its_quick_loader_is_left_alone():
    dataset = {"source": "python:data.py:slow_rows", "args": {"pause": 0}}
    limits = {"max_batch_size": 16, "multiple_of": 4}
    keys = {"objective": "throughput", "baseline": {"batch_size": 4}}
    report = tune("Plain", {"pause": 0.05}, limits, dataset=dataset, **keys)
    best = report.recommendation
    assert (best.batch_size, best.bottleneck, best.loader.workers) == (16, "overhead", 0)
    with_loader = best.baseline.end_to_end_samples_per_second * best.end_to_end_speedup
    rates = [best.step.end_to_end_samples_per_second, best.loader.samples_per_second]
    assert rates == pytest.approx([with_loader] * 2)
    assert list(_advice(report)) == ["larger_batch", "try_options"]
    # Two layers forward, their weights' gradients, and the second one's input gradient.
    per_sample = 2 * (2 * 8 * 32 + 3 * 32 * 4)
    assert best.flops.per_second == pytest.approx(per_sample * best.samples_per_second)
    assert 0 < best.flops.share < 0.01
    assert (best.joules_per_sample, best.cost_per_million_samples) == (None, None)


@pytest.mark.long
def test_a_model_held_back_by_memory_is_told_so():
    limits = {"memory": resting_memory() + 350 * MIB, "max_batch_size": 256}
    report = tune("Spiky", {"pause": 0.25}, limits)
    best, rule = report.recommendation, report.recommendation.rule_of_thumb
    assert (best.bottleneck, list(_advice(report))) == ("memory", ["more_memory", "try_options"])
    assert rule.sample_memory_bytes.value == pytest.approx(16 * MIB, rel=0.25)


def test_a_compute_bound_model_gets_its_rule_of_thumb_and_no_advice():
    report = batchfit.tune(stand_in({"launch": 20, "sample": 8, "memory": 4}, 32, device="cuda"))
    best, rule = report.recommendation, report.recommendation.rule_of_thumb
    assert (best.bottleneck, report.advice) == ("compute", [])
    assert (rule.fixed_memory_bytes.value, rule.sample_memory_bytes.value) == (500 * MIB, 4 * MIB)
    assert (rule.largest_batch_size.basis, rule.sample_ms.basis) == ("extrapolated", "measured")
    assert rule.largest_batch_size.value == int((0.9 * 16384 - 500) / 4)
    page = report_markdown(report)
    assert all(words in page for words in ("Limited by", "A step", "Rule of thumb"))


def test_slow_copies_are_the_bottleneck_and_overlapping_them_is_measured():
    report = batchfit.tune(stand_in({"launch": 40, "copy": 5}, 8, device="cuda"))
    assert report.recommendation.bottleneck == "transfer"
    assert "second stream: that measured" in _advice(report)["overlap_transfer"]


@pytest.mark.parametrize(("launch", "warns"), [(200, True), (1, False)])
def test_auto_warns_when_the_cpu_wins(launch, warns):
    report = batchfit.tune(stand_in({"launch": launch, "cpu_sample": 5}, 8, device="auto"))
    assert report.recommendation.device == "cuda:0"
    assert ("cpu_faster" in warnings_of(report)) == warns


@pytest.mark.parametrize("device", [["cpu", "a100"], "all"])
def test_several_devices_are_each_tuned_and_their_crossing_is_given(device):
    seen, prices = [], {"A100": 2, "cuda": 9, "cpu": 0.1}
    spec = stand_in({"launch": 40, "cpu_sample": 2}, 128, device=device, price_per_hour=prices)
    report = batchfit.tune(spec, on_trial=seen.append)
    crossover = report.crossover
    assert [(best.device, best.price_per_hour) for best in report.devices] == [
        ("cuda:0", 2),
        ("cpu", 0.1),
    ]
    assert (crossover.below, crossover.above) == ("cpu", "cuda:0 (Stand-in A100)")
    assert 10 <= crossover.batch_size <= 40
    assert "its own device only" in report.recommendation.reason
    assert seen == report.trials


def test_a_device_that_fails_leaves_the_others_answer():
    report = batchfit.tune(stand_in({"memory": 99999}, 2, device="cuda,cpu"))
    assert (report.status, report.recommendation.device) == ("succeeded", "cpu")
    assert "nothing_fits" in warnings_of(report)["device_failed"]


def _stand_in_nvml():
    return SimpleNamespace(
        NVMLError=KeyError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 0,
        nvmlSystemGetDriverVersion=lambda: "580",
        nvmlSystemGetCudaDriverVersion=lambda: 13000,
        nvmlDeviceGetHandleByUUID={"GPU-1": "card"}.__getitem__,
        nvmlDeviceGetTotalEnergyConsumption=lambda card: 200_000 * time.monotonic(),
        nvmlDeviceGetUtilizationRates=lambda card: SimpleNamespace(gpu=75),
        nvmlDeviceGetComputeRunningProcesses=lambda card: [],
    )


def test_energy_comes_from_the_gpus_counter(monkeypatch):
    import pynvml

    assert [name for name in vars(_stand_in_nvml()) if not hasattr(pynvml, name)] == []
    monkeypatch.setitem(sys.modules, "pynvml", _stand_in_nvml())
    report = batchfit.tune(stand_in({}, 4, device="cuda", objective="energy"))
    best = report.recommendation
    assert (best.batch_size, best.step.device_utilization) == (4, 0.75)
    blocks = next(t for t in reversed(report.trials) if t.purpose == "confirm").timings
    seconds_per_sample = sum(b.seconds for b in blocks) / sum(b.samples for b in blocks)
    assert best.joules_per_sample == pytest.approx(200 * seconds_per_sample, rel=0.05)


def test_the_energy_objective_is_refused_without_a_counter():
    done = run_command("tune", "standin:model", "--device", "cpu", "--objective", "energy")
    assert (done.returncode, "has no energy counter" in done.stderr) == (2, True)
