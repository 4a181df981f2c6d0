"""What every device must do: each real one that is present, and a stand-in for each GPU kind."""

import pytest
import torch

import stand_in_gpus
from batchfit._tuning.doctor import visible_allocation
from batchfit_probe.backends.pytorch.devices import KINDS
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.protocol.failures import classify

MIB = 2**20
_REAL = [("real", device.kind) for device in KINDS if device.count()]
_STAND_INS = [("stand-in", device.kind) for device in KINDS if device.kind != "cpu"]
_ALL = _REAL + _STAND_INS


@pytest.fixture(params=_ALL, ids=[" ".join(case) for case in _ALL])
def opened(request, monkeypatch):
    """A device, and a function that allocates and frees so many bytes on it."""
    origin, kind = request.param
    if origin == "stand-in":
        card = stand_in_gpus.install(monkeypatch, kind)
        device, allocate = Torch().open_device(kind), card.allocate
    else:
        device = Torch().open_device(kind)
        allocate = Torch().self_test_workload(device).allocate
    allocate(MIB)
    device.empty_cache()
    device.reset_peak()
    yield device, allocate
    device.set_cap(device.info.total_memory_bytes)


def test_it_is_listed_and_describes_itself(opened):
    device, _ = opened
    assert device.info.id in [listed.id for listed in Torch().devices()]
    assert device.info.name
    assert device.info.dtypes["fp32"] == "native"
    assert 0 < device.peak_bytes() < device.info.total_memory_bytes


def test_a_freed_allocation_shows_in_the_peak_but_is_not_held(opened):
    device, allocate = opened
    before, held = device.peak_bytes(), device.held_bytes()
    allocate(size := visible_allocation(device.kind))
    device.synchronize()
    assert device.peak_bytes() - before == pytest.approx(size, rel=0.2)
    assert device.held_bytes() - held < 16 * MIB


def test_a_reset_forgets_an_earlier_peak(opened):
    device, allocate = opened
    before = device.peak_bytes()
    allocate(visible_allocation(device.kind))
    device.empty_cache()
    device.reset_peak()
    assert device.peak_bytes() - before < 32 * MIB


def test_going_beyond_the_cap_is_recognised_and_survived(opened):
    device, allocate = opened
    cap = device.peak_bytes() + 256 * MIB
    device.set_cap(cap)
    # The CPU's cap is kept from outside the process; its allocator refuses only the impossible.
    with pytest.raises(RuntimeError) as caught:
        allocate(2**50 if device.kind == "cpu" else cap + 64 * MIB)
    assert classify(caught.value).status == "oom"
    allocate(64 * MIB)
    assert device.peak_bytes() <= cap


def test_auto_prefers_a_gpu(opened):
    device, _ = opened
    has_gpu = any(listed.kind != "cpu" for listed in Torch().devices())
    assert (Torch().open_device("auto").kind != "cpu") == has_gpu
    assert torch.device(device.torch_type).type == device.torch_type
