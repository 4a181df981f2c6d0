"""What a GPU does to a watched loop's figures, on a simulated queue and a stand-in allocator."""

import importlib
from types import SimpleNamespace

import pytest

from batchfit_probe.backends.pytorch.devices.discrete import DiscreteGpu
from batchfit_probe.loops.blocks import Blocks
from batchfit_probe.loops.cutting import LoopStep, SizeCandidates
from batchfit_probe.loops.events import Backward, Forward, OptimizerMade
from batchfit_probe.loops.shapes import NewShapes
from batchfit_probe.loops.timer import Totals
from support import MIB, REPOSITORY


def _block(loading, computing, reads_loss, steps, searches_at=None):
    """The seconds of a step, by a block of a loop whose GPU works behind it."""
    shapes, done = SimpleNamespace(count=0), 0
    step = LoopStep(0, 1, 8, loading + computing, {}, 1, SizeCandidates(), [], None, [], 0, loading)

    def run_until(goal):
        nonlocal done
        totals, host, gpu = Totals(), 0.0, 0.0
        while goal(totals) > 0:
            host, done = host + loading, done + 1
            if done == searches_at:
                host, shapes.count = host + 5, 1
            gpu = max(gpu, host) + computing
            host = gpu if reads_loss else host
            totals.add(step)
        totals.seconds = gpu
        return totals

    device = SimpleNamespace(info=SimpleNamespace(kind="cuda"))
    watcher = SimpleNamespace(device=device, shapes=shapes, clock=SimpleNamespace(is_exact=False))
    timer = SimpleNamespace(history=[step] * 3, period=lambda: 1)
    totals = Blocks(watcher, run_until).run(timer, step, steps)
    return totals.seconds / totals.steps


@pytest.mark.parametrize("steps", [1, 2, 8])
@pytest.mark.parametrize(("loading", "computing"), [(1, 1), (0.3, 1), (1, 0.3)])
def test_a_short_block_has_the_rate_of_a_long_run(loading, computing, steps):
    assert _block(loading, computing, False, steps) == pytest.approx(max(loading, computing))
    assert _block(loading, computing, True, steps) == pytest.approx(loading + computing)


@pytest.mark.parametrize("searches_at", [1, 3])
def test_a_kernel_search_is_no_part_of_the_rate(searches_at):
    assert _block(1, 1, False, 4, searches_at) == pytest.approx(1)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/projects/card")
    stand_in = importlib.import_module("stand_in_card.card")
    card = stand_in.Card(stand_in.Hardware(), sleep=lambda seconds: None)
    card.max_memory_allocated = lambda: 0

    class Gpu(DiscreteGpu):
        kind, api = "cuda", card
        count = dtypes = driver = classmethod(lambda *_: {})

        def _searches_kernels(self):
            return True

    shapes, searched = NewShapes(device := Gpu()), set()
    shapes.record(OptimizerMade(0))

    def call(size, length=1, trains=True):
        """It takes 10 MiB a sample, and its search 8 GiB. Returns the peak in samples."""
        shapes.before_call((1, trains, ((size, length),)))
        if (size, length, trains) not in searched:
            searched.add((size, length, trains))
            card.tensor(8192 * MIB)
        card.tensor(10 * MIB * size)
        shapes.record(Forward(0, 0, 1, 0, ((size, length),), trains))
        if trains:
            shapes.record(Backward(0, 0))
        return (shapes.peak_bytes() - 300 * MIB) / (10 * MIB)

    return SimpleNamespace(call=call, shapes=shapes, device=device)


def test_only_a_shape_that_is_large_and_comes_once_keeps_its_scratch(gpu):
    gpu.call(32)
    assert not gpu.shapes.is_settled
    assert (gpu.call(32), gpu.shapes.is_settled) == (32, True)
    assert gpu.call(5) == 32
    assert gpu.call(128, trains=False) > 800
    assert gpu.call(128, trains=False) == 128
    assert gpu.call(32) == 128


def test_the_cache_is_left_out_once_the_shapes_keep_changing(gpu):
    for size in (32, 32, 5):
        gpu.call(size)
    assert gpu.device.counts_cache
    for length in (2, 3, 4):
        gpu.call(32, length)
    assert not gpu.device.counts_cache
