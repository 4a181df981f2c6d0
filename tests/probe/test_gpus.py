"""What is particular to each kind of GPU, on stand-ins."""

import ast
import functools
import os
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch

import batchfit_probe.backends.pytorch
import stand_in_gpus
from batchfit import Spec
from batchfit._process.devices import choose_dtypes
from batchfit._process.neighbours import Neighbours
from batchfit._process.pinning import probe_environment
from batchfit._tuning.live import LiveObjects
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.backends.pytorch.numerics import TorchCheck
from batchfit_probe.backends.pytorch.precision import multiplies_in_tf32, tf32
from batchfit_probe.devices import process_memory
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from stand_in_gpus import CONTEXT, GIB, HELD_BY_OTHERS


def test_every_torch_name_that_the_probe_uses_exists():
    names = set()
    for file in Path(batchfit_probe.backends.pytorch.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            text = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
            owner, _, name = text.partition(".api.")
            if name and owner in ("self", "cls"):
                names |= {f"torch.cuda.{name}", f"torch.xpu.{name}"}
            elif text.startswith("torch."):
                names.add(text)
    paths = [name.split(".")[1:] for name in names if name.replace(".", "_").isidentifier()]
    assert ["xpu", "max_memory_reserved"] in paths
    assert ["mps", "driver_allocated_memory"] in paths
    for path in paths:
        functools.reduce(getattr, path, torch)


@pytest.mark.parametrize("kind", ["cuda", "rocm", "xpu"])
def test_memory_counts_the_context_and_leaves_out_other_processes(monkeypatch, kind):
    card = stand_in_gpus.install(monkeypatch, kind)
    device = Torch().open_device("gpu")
    assert (device.kind, device.info.free_memory_bytes) == (kind, 16 * GIB - HELD_BY_OTHERS)
    card.context += GIB  # a library's workspace
    card.allocate(GIB)
    assert device.peak_bytes() == CONTEXT + 2 * GIB
    device.set_cap(4 * GIB)
    assert card.limit == 3 * GIB - CONTEXT
    assert "held 2.00 GiB" in Neighbours().activity(device.info)
    device.synchronize()
    assert card.waits == 1


def test_without_a_system_counter_the_context_is_not_underestimated(monkeypatch):
    stand_in_gpus.install(monkeypatch, "cuda")
    monkeypatch.delattr(torch.cuda, "device_memory_used")
    assert CONTEXT <= Torch().open_device("cuda").peak_bytes() <= GIB


@pytest.mark.parametrize(
    ("kind", "properties", "bf16", "automatic"),
    [
        ("cuda", {"major": 8}, "native", "fp32 tf32 bf16 fp16"),
        ("cuda", {"major": 7}, "emulated", "fp32 bf16 fp16"),
        ("rocm", {"gcnArchName": "gfx942"}, "native", "fp32 tf32 bf16 fp16"),
        ("rocm", {"gcnArchName": "gfx1100"}, "native", "fp32 bf16 fp16"),
        ("rocm", {"gcnArchName": "gfx1030"}, "emulated", "fp32 bf16 fp16"),
        ("xpu", {}, "emulated", "fp32 bf16 fp16"),
        ("mps", {"macos": 14}, "unknown", "fp32 bf16 fp16"),
        ("mps", {"macos": 13}, None, "fp32 fp16"),
    ],
)
def test_dtype_support(monkeypatch, kind, properties, bf16, automatic):
    stand_in_gpus.install(monkeypatch, kind, **properties)
    info = Torch().open_device(kind).info
    assert info.dtypes.get("bf16") == bf16
    assert choose_dtypes(Spec.load("torchvision:x"), info) == tuple(automatic.split())


def test_float64_on_mps_is_unsupported(monkeypatch):
    stand_in_gpus.install(monkeypatch, "mps")
    session = StepSession(Torch())
    session.open("mps")
    with pytest.raises(Failure, match="has no fp64") as caught:
        session.warm_up(2, "fp64", 1)
    assert caught.value.status == "unsupported"


def test_a_tiny_cap_on_mps_does_not_mean_unlimited(monkeypatch):
    card = stand_in_gpus.install(monkeypatch, "mps")
    Torch().open_device("mps").set_cap(0)
    assert card.limit < GIB


def test_mps_works_without_the_newer_peak_counters(monkeypatch):
    card = stand_in_gpus.install(monkeypatch, "mps")
    monkeypatch.delattr(torch, "accelerator")
    device = Torch().open_device("mps")
    device.reset_peak()
    card.allocate(GIB)
    assert device.peak_bytes() == 5 * GIB


def test_the_macos_footprint_is_read_from_its_place_in_rusage_info_v4(monkeypatch):
    class StandInLibc:
        def proc_pid_rusage(self, pid, flavour, words):
            # A 16-byte UUID, then 8-byte counters: the footprint 8th, its maximum 29th.
            words[2 + 7], words[2 + 28] = 111, 222
            return flavour - 4

    monkeypatch.setattr(process_memory, "_libc", StandInLibc)
    monkeypatch.setattr(process_memory.sys, "platform", "darwin")
    assert process_memory.usage(1) == (111, 222)


def test_a_hidden_synchronisation_is_traced_to_its_line(monkeypatch):
    card = stand_in_gpus.install(monkeypatch, "cuda")
    with Torch().open_device("cuda").hidden_synchronizations() as lines:
        card.read_a_value()
    assert [line.rpartition(":")[0] for line in lines] == [__file__]
    assert card.sync_mode == "default"


@pytest.mark.parametrize("vendor", ["CUDA", "HIP"])
@pytest.mark.parametrize(
    ("warned_in", "blamed"),
    [
        (torch.nn.functional.__file__, [__file__]),
        (batchfit_probe.backends.pytorch.__file__, [__file__]),
        ("site-packages/transformers/masking_utils.py", []),
    ],
    ids=["torch", "probe", "mask"],
)
def test_only_a_line_that_the_user_can_change_is_named(monkeypatch, vendor, warned_in, blamed):
    card = stand_in_gpus.install(monkeypatch, "cuda")
    with Torch().open_device("cuda").hidden_synchronizations() as lines:
        exec(
            compile("read(vendor)", warned_in, "exec"),
            {"read": card.read_a_value, "vendor": vendor},
        )
    assert [line.rpartition(":")[0] for line in lines] == blamed


def _tf32_readings():
    """Each reader's answer, or None where it raises."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    readings = []
    for read in (
        lambda: torch.get_float32_matmul_precision() != "highest",
        lambda: matmul.allow_tf32,
        lambda: cudnn.allow_tf32,
        *[lambda: cudnn.conv.fp32_precision == "tf32"] * hasattr(cudnn, "conv"),
        multiplies_in_tf32,
    ):
        try:
            readings.append(read())
        except RuntimeError:
            readings.append(None)
    return readings


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize(
    "users_line",
    [
        "pass",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.cudnn.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'ieee'",
    ],
)
def test_tf32_is_switched_and_back_without_breaking_a_reader(users_line, allowed):
    if "fp32_precision" in users_line and not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has only the older switches")
    # In a fork, since the switches cannot all be unset.
    if (child := os.fork()) == 0:
        try:
            exec(users_line)
            before = _tf32_readings()
            with tf32("cuda", allowed):
                inside = _tf32_readings()
                if None not in before:
                    with torch.backends.cudnn.flags(enabled=False):
                        pass
            assert all(
                now == allowed for then, now in zip(before, inside, strict=True) if then is not None
            )
            assert _tf32_readings() == before
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("release", "variable", "is_offered"),
    [("2.6.0", "1", False), ("2.9.1", "", False), ("2.7.0", "1", True), ("2.10.0a0", "", True)],
)
def test_rocm_offers_tf32_only_where_torch_obeys(monkeypatch, release, variable, is_offered):
    stand_in_gpus.install(monkeypatch, "rocm")
    monkeypatch.setattr(torch, "__version__", f"{release}+rocm6.4")
    monkeypatch.setenv("HIPBLASLT_ALLOW_TF32", variable)
    assert ("tf32" in Torch().devices()[0].dtypes) == is_offered


@pytest.mark.parametrize(("benchmark", "peak"), [(True, GIB), (False, 9 * GIB)])
def test_a_first_steps_peak_is_forgotten_only_if_cudnn_searched(monkeypatch, benchmark, peak):
    card, needs = stand_in_gpus.install(monkeypatch, "cuda"), iter((9 * GIB, GIB))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", benchmark)
    session = StepSession(Torch())
    session.open("cuda")
    session._workload = mock.Mock(warm_up_step=lambda: card.allocate(next(needs)) or True)
    assert session.warm_up(8, "fp32", 1).peak_memory_bytes == CONTEXT + peak


def test_the_callers_own_tensors_are_no_neighbour(monkeypatch):
    card = stand_in_gpus.install(monkeypatch, "rocm")
    info = Torch().open_device("rocm").info
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda index: card.reserved)
    assert "held 2.00 GiB" in Neighbours().activity(info)
    card.allocate(HELD_BY_OTHERS)
    assert Neighbours().activity(info) is None


@pytest.mark.parametrize(
    ("inherited", "device", "expected"),
    [
        ({}, "cuda:1", {"CUDA_VISIBLE_DEVICES": "1"}),
        ({"CUDA_VISIBLE_DEVICES": "3, GPU-ab"}, "cuda:1", {"CUDA_VISIBLE_DEVICES": "GPU-ab"}),
        ({"CUDA_VISIBLE_DEVICES": "3,-1,4"}, "cuda:1", {"CUDA_VISIBLE_DEVICES": "-1"}),
        ({"CUDA_VISIBLE_DEVICES": "3,3"}, "cuda:0", {"CUDA_VISIBLE_DEVICES": "-1"}),
        ({"CUDA_VISIBLE_DEVICES": ""}, "auto", {"CUDA_VISIBLE_DEVICES": "-1"}),
        ({"CUDA_VISIBLE_DEVICES": "5"}, "auto", {"HIP_VISIBLE_DEVICES": "5"}),
        ({"ROCR_VISIBLE_DEVICES": "4,5"}, "rocm:1", {"HIP_VISIBLE_DEVICES": "1"}),
        ({"HIP_VISIBLE_DEVICES": "2,6"}, "rocm:1", {"HIP_VISIBLE_DEVICES": "6"}),
        ({"ZE_AFFINITY_MASK": "0.0,0.1"}, "xpu:1", {"ZE_AFFINITY_MASK": "0.1"}),
        ({"BATCHFIT_TOKEN": "secret"}, "cpu", {"CUDA_VISIBLE_DEVICES": "", "BATCHFIT_TOKEN": None}),
    ],
)
def test_pinning_counts_within_an_inherited_mask(inherited, device, expected):
    environment = probe_environment(inherited, device)
    assert {name: environment.get(name) for name in expected} == expected


def test_a_gpu_in_the_hosts_memory_is_not_charged_for_the_page_cache(monkeypatch):
    card = stand_in_gpus.install(monkeypatch, "cuda", is_integrated=True)
    device = Torch().open_device("cuda")
    assert (device.info.shares_host_memory, device.info.free_memory_bytes) == (True, None)
    before = device.peak_bytes()
    card.context += 4 * GIB  # files that were read
    card.allocate(GIB)
    assert device.peak_bytes() - before == pytest.approx(GIB, rel=0.05)


@pytest.mark.parametrize(("waits", "is_blamed"), [([1, 0], False), ([1, 1], True)])
def test_a_wait_in_the_first_step_alone_is_no_hidden_sync(monkeypatch, waits, is_blamed):
    card, check = stand_in_gpus.install(monkeypatch, "cuda"), object.__new__(TorchCheck)
    steps = mock.MagicMock(device=Torch().open_device("cuda"), model=torch.nn.Linear(1, 1))
    steps.evaluate = lambda *_: waits.pop(0) and card.read_a_value()
    vars(check).update(_steps=steps, _workload=mock.Mock(), _notes=[], _seed=0, _is_compiled=False)
    check.evaluate(None, 1.0)
    assert [note.code for note in check._notes] == ["hidden_sync"] * is_blamed


def test_a_callers_large_model_leaves_its_gpu_for_the_job_and_returns_after_an_error(monkeypatch):
    stand_in_gpus.install(monkeypatch, "cuda", total_memory=1000)
    monkeypatch.setattr(torch.nn.Parameter, "device", torch.device("cuda:0"), raising=False)
    moves, live = [], LiveObjects()
    monkeypatch.setattr(torch.nn.Module, "to", lambda model, to: moves.append(str(to)))
    live.name({"model": torch.nn.Linear(8, 8), "loss": torch.nn.Linear(1, 1)})
    with pytest.raises(KeyboardInterrupt), live.off_the_gpu():
        assert moves == ["cpu"]
        raise KeyboardInterrupt
    assert moves == ["cpu", "cuda:0"]


def test_the_callers_kernel_search_reaches_the_probe(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    (live := LiveObjects()).name({"model": torch.nn.Linear(1, 1)})
    packed, torch.backends.cudnn.benchmark = live.pack(tmp_path), False
    Torch().preload({"live": packed})
    assert torch.backends.cudnn.benchmark
