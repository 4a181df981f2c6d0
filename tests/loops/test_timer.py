"""When a loop is paused, and what has been added up by then."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest

from batchfit_probe.loops import goals
from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.events import OptimizerMade
from batchfit_probe.loops.shapes import NewShapes
from batchfit_probe.loops.timer import Timer
from loop_traces import Trace, read_ahead


class _Done(Exception):
    pass


def _blocks(loop, *blocks):
    """Warms the loop up, looks for its period, and times these many batches at a time."""
    trace, found, waits = Trace(lambda event: timer.record(event)), [], []
    # Stand-ins for a device and its clock.
    device = SimpleNamespace(synchronize=lambda: waits.append(1))
    clock = SimpleNamespace(now=lambda: trace.time, stopped=contextlib.nullcontext)

    def steering():
        full = timer.history[-1]
        yield goals.survey(timer, 1e9)
        for batches in blocks:
            waits.clear()
            yield goals.block(timer, full, batches)
            found.append((timer.totals.samples, timer.totals.seconds, len(waits)))
        raise _Done

    steps = steering()
    timer = Timer(device, clock, True, lambda: setattr(timer, "missing", next(steps)))
    timer.expect(Counting(16))
    timer.missing = goals.warm(timer, NewShapes(device))
    trace.add(OptimizerMade(0))
    with pytest.raises(_Done):
        loop(trace)
    return found, len(timer._events)


def test_a_block_waits_for_the_device_once_and_the_trace_stays_short():
    def loop(trace):
        for held in read_ahead(trace.epoch("data", 10**7, 16)):
            trace.train(held)

    found, kept = _blocks(loop, 1, 200, 2000)
    assert found == [(16, 1, 1), (3200, 200, 1), (32000, 2000, 8)]
    assert kept < 300


def test_blocks_hold_whole_periods():
    def loop(trace):
        for step, held in enumerate(trace.epoch("data", 10**7, 16)):
            trace.train(held, 1 / 64)
            if step % 16 == 0:
                trace.train(held, 1 / 4, place="regularizer")

    found, _ = _blocks(loop, 1, 17, 16)
    assert [block[:2] for block in found] == [(256, 0.5), (512, 1), (256, 0.5)]


def test_no_sample_is_lost_or_doubled_when_the_trace_is_shortened():
    def loop(trace):
        for _ in itertools.count():
            for held in read_ahead(trace.epoch("data", 164, 16)):
                trace.train(held, held)
            trace.validate(99)

    # Each sample takes a second.
    assert all(samples == seconds for samples, seconds, _ in _blocks(loop, 70, 300, 5, 99)[0])
