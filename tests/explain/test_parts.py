"""The explaining parts, on exact figures."""

import contextlib
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from batchfit import Trial
from batchfit._analysis.loader_search import Choice, search_loader
from batchfit._analysis.prices import hourly_prices, price_of
from batchfit._analysis.rule_of_thumb import Shape
from batchfit._process.meters import Meter
from batchfit_probe.backends.pytorch import batches, flops, overlap
from batchfit_probe.protocol.messages import DeviceInfo, Feed, LoaderSettings
from stand_in_bench import Result, StandInBench

GIB = 2**30


def _shape(seconds, memory=lambda size: GIB + size * 2**23, sizes=(1, 4, 16, 64)):
    timing = [{"steps": 1, "samples": 1, "seconds": 1}]
    common = {"number": 0, "dtype": "fp32", "device": "cpu", "timings": timing}
    rows = [(n, n / seconds(n), memory(n)) for n in sizes]
    trials = [
        Trial(batch_size=n, samples_per_second=r, peak_memory_bytes=m, **common) for n, r, m in rows
    ]
    return Shape(trials, 2 * GIB)


def test_straight_lines_are_recovered_and_what_was_not_run_is_called_extrapolated():
    rule = _shape(lambda size: 0.02 + 0.001 * size).rule_of_thumb()
    assert {name: (round(figure.value, 6), figure.basis) for name, figure in rule} == {
        "step_ms": (20, "measured"),
        "sample_ms": (1, "measured"),
        "fixed_memory_bytes": (GIB, "measured"),
        "sample_memory_bytes": (2**23, "measured"),
        "efficient_batch_size": (180, "extrapolated"),
        "largest_batch_size": (pytest.approx(128, abs=1), "extrapolated"),
    }


def test_a_poor_fit_is_left_out():
    rule = _shape(
        lambda n: 0.01 * n * (5 if n == 16 else 1), lambda n: GIB + (n == 4) * 2**29
    ).rule_of_thumb()
    assert [name for name, figure in rule if figure] == ["efficient_batch_size"]
    assert (rule.efficient_batch_size.value, rule.efficient_batch_size.basis) == (1, "measured")


@pytest.mark.parametrize(("usable", "cores", "workers"), [(99, 16, 10), (3, 2, 4), (0, 4, 0)])
def test_workers_are_added_only_while_they_pay(usable, cores, workers):
    def measure(settings, seconds):
        parallel = min(settings.workers, usable)
        step = max(0.01, 0.1 / parallel) if parallel else 0.11
        return Feed(1, 8, step, step - 0.01, 1)

    given = Choice(LoaderSettings(), measure(LoaderSettings(), 1))
    assert search_loader(measure, given, cores, False, 1).settings.workers in (
        workers,
        workers + (workers == 10),
    )


def test_far_too_many_workers_are_cut_down():
    def measure(settings, seconds):
        step = 0.01 * max(2, settings.workers)
        return Feed(1, 8, step, step - 0.01, 1)

    given = Choice(many := LoaderSettings(16, 2), measure(many, 1))
    assert search_loader(measure, given, 2, False, 1).settings.workers == 2


def test_the_energy_objective_finds_a_frugal_batch_below_the_fastest():
    class Metered(StandInBench):
        def run(self, steps):
            block = super().run(steps)
            watts = 100 + 2 * self.point.batch_size
            return type(block)(**vars(block) | {"joules": watts * block.seconds})

    # (100 + 2n)(0.02 + 0.001n) / n is least at 32.
    frugal, fastest = (Result(Metered(), objective=goal).best for goal in ("energy", "throughput"))
    assert 20 <= frugal.batch_size <= 40 < fastest.batch_size
    assert frugal.joules_per_sample < fastest.joules_per_sample


def test_a_search_goes_on_from_any_of_its_trials():
    whole = Result(StandInBench())
    for cut in range(len(whole.trials) + 1):
        bench = StandInBench()
        bench.clock += sum(trial.elapsed_seconds for trial in whole.trials[:cut])
        again = Result(bench, earlier=whole.trials[:cut])
        outcome, trials = again.outcome, again.trials
        assert (trials[:cut], outcome.answer) == (whole.trials[:cut], whole.outcome.answer)
        assert [trial.number for trial in trials] == list(range(len(whole.trials)))


def test_amd_gpus_are_found_by_their_bus_address(monkeypatch):
    stand_in_amdsmi = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: ["0000:0A:00.0", "0000:3B:00.0"],
        amdsmi_get_gpu_device_bdf=lambda card: card,
        amdsmi_get_energy_count=lambda card: {
            "energy_accumulator": time.monotonic() * 2e7 * ("3B" in card),
            "counter_resolution": 15,
        },
        amdsmi_get_gpu_activity=lambda card: {"gfx_activity": "N/A"},
    )
    monkeypatch.setitem(sys.modules, "amdsmi", stand_in_amdsmi)
    meter = Meter(DeviceInfo("rocm:0", "rocm", "Stand-in", 1, 1, {}, bus_id="0000:3b:00.0"))
    start = time.monotonic()
    time.sleep(0.2)
    meter.sample()
    assert meter.joules(start, start + 0.1) == pytest.approx(30, rel=0.2)
    assert meter.utilization(start, start + 1) is None


def test_an_overlapped_step_waits_for_its_own_copy_and_not_the_next(monkeypatch):
    """Against stand-in streams; `make gpu-check` runs the real ones."""
    calls, copies = [], iter(range(9))
    main = SimpleNamespace(wait_stream=lambda side: calls.append("wait"), synchronize=lambda: None)
    for owner, name, stand_in in (
        (torch.cuda, "Stream", object),
        (torch.cuda, "stream", lambda side: contextlib.nullcontext()),
        (torch.cuda, "current_stream", lambda: main),
        (batches, "pinned", lambda batch: batch),
        (batches, "move", lambda *_, non_blocking: calls.append("copy") or next(copies)),
    ):
        monkeypatch.setattr(owner, name, stand_in)
    step = overlap.overlapped(torch.ones(1), None, calls.append)
    step(), step()
    assert calls == ["copy", "wait", "copy", 0, "wait", "copy", 1]


def test_attention_is_counted_on_the_cpu_too():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with torch.inference_mode():
        counted = flops.count_flops(lambda: layer(torch.rand(1, 10, 16)))
    assert counted == 2 * 10 * (4 * 16 * 16 + 2 * 16 * 32) + 4 * 10 * 10 * 16


def test_the_most_specific_price_wins():
    prices = hourly_prices(["cuda=1", "a100=2", "A100 80GB=$3"], ["RTX 4090=8766"], 2)
    names = ("NVIDIA A10", "NVIDIA A100-40GB", "NVIDIA A100-SXM4-80GB", "GeForce RTX 4090")
    assert [price_of(prices, "cuda:0", name) for name in names] == [1, 2, 3, 0.5]
    assert price_of(prices, "cpu", "Xeon") is None
    for text in ("A100", "A100=-1", "A100=nan", "=1"):
        with pytest.raises(ValueError, match="expected"):
            hourly_prices([text], [], 3)


def test_a_kind_of_device_is_not_taken_for_a_word_of_a_gpus_name():
    assert price_of({"gpu": 1, "cuda:0": 2}, "cuda:0", "GeForce RTX 4090 Laptop GPU") == 2
