"""Scripts beside a stand-in for a GPU, and the ones that choose their own device or variables."""

import importlib
import os
from dataclasses import replace

import pytest

from batchfit import Spec
from batchfit._process.gpus import Gpus
from batchfit._search.bench import Point
from batchfit._tuning.following import Placement
from batchfit_probe.protocol.messages import DeviceInfo, Failure
from running_service import serving
from support import MIB, REPOSITORY, warnings_of

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("scripts on a GPU")]
GPU = DeviceInfo("cuda:0", "cuda", "Stand-in", None, None, {})
LOOP = """
import os, sys
{before}
import torch
{after}
BATCH_SIZE = 8
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler("cpu")
def train(_=None):
    for rows in torch.utils.data.DataLoader(torch.randn(4000, 4), batch_size=BATCH_SIZE):
        loss = model(rows).square().mean()
        {inside}
        scaler.scale(loss).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
{start}
"""


def loop(before="", after="", inside="", start="train()"):
    return LOOP.format(before=before, after=after, inside=inside, start=start)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A seeded script, its folder, and the variables under which PyTorch has the stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(REPOSITORY / "tests/projects/card")
        scripts = importlib.import_module("stand_in_card.scripts")
        truth = importlib.import_module("stand_in_card.truth")
    costs = truth.Costs(host_ms=1, fixed_ms=4, sample_ms=0.1, search_seconds=0.01)
    workload = truth.Workload(truth.Hardware(context_seconds=0), costs)
    script = scripts.Script(workload, 8, 4, 0.05, validation_factor=4, late_mib=900, run_seconds=3)
    environment = script.write(folder := tmp_path_factory.mktemp("card"))
    return (
        script,
        folder,
        {name: environment[name] for name in ("PYTHONPATH", "STAND_IN_CARD_FILE")},
    )


@pytest.fixture
def on_gpu(project_of, stand_in, monkeypatch):
    _, folder, variables = stand_in
    (folder / "project/on_gpu.py").touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def project(source):
        own = project_of("on_gpu.py", "torch", folder / "project", "cuda")
        (own.root / "on_gpu.py").write_text(source)
        return own

    return project


def failure_of(project, **keys):
    with project.bench("", **keys) as bench, pytest.raises(Failure) as caught:
        bench.load()
        bench.warm_up(Point(8, "as-is"), 1, "search")
    return caught.value


def test_late_peaks_count_and_the_scratch_of_kernel_searches_does_not(on_gpu, stand_in):
    script, folder, _ = stand_in
    with on_gpu((folder / "project/train.py").read_text()).bench("") as bench:
        bench.load()
        first = bench.warm_up(point := Point(8, "as-is"), 4, "baseline").peak_memory_bytes
        peak = bench.run_to_end(point, 4, None, 60).peak_memory_bytes
    assert peak > first + 900 * MIB
    tight, ample = (replace(script.workload, memory_mib=f * peak / 0.9 / MIB) for f in (0.75, 1.05))
    assert [replace(script, workload=w).fits(8, "fp32") for w in (tight, ample)] == [False, True]


def test_a_mask_of_the_script_ends_the_start_before_it_uses_another_gpu(on_gpu):
    failure = failure_of(on_gpu(loop(after="os.environ['CUDA_VISIBLE_DEVICES'] = str(1 + 2)")))
    assert (failure.code, failure.needs) == ("wrong_device", {"CUDA_VISIBLE_DEVICES": "3"})


@pytest.mark.parametrize(
    ("mask", "inherited", "device", "moved"),
    [
        ("3,1", None, "auto", "cuda:3"),
        ("3", "2,3", "auto", "cuda:1"),
        ("-1", None, "auto", "cpu"),
        ("0", "2,3", "auto", None),
        ("3", None, "cuda:0", None),
    ],
)
def test_a_job_follows_the_mask_only_within_what_it_was_given(
    monkeypatch, mask, inherited, device, moved
):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": inherited} if inherited else {})
    failure = Failure("error", "", "wrong_device", needs={"CUDA_VISIBLE_DEVICES": mask})
    spec = Spec.load("train.py", {"device": device})
    found = Placement(device).following(failure, spec, GPU)
    assert (found and found.device) == moved


def test_a_script_that_would_take_every_gpu_is_not_tuned_as_one_unasked(on_gpu, monkeypatch):
    two = [Gpus("cuda", ["Stand-in"] * 2)]
    monkeypatch.setattr("batchfit._process.gpus.gpus_on_machine", lambda: two)
    project = on_gpu(loop(start="model = torch.nn.DataParallel(model); train()"))
    assert "2 GPUs through DataParallel" in failure_of(project).message
    with project.bench("", device="cuda:0") as bench:
        assert bench.load().batch_size == 8


def test_variables_count_only_where_the_real_run_reads_them(on_gpu):
    before = "if sys.platform: os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK='1')"
    after = "os.environ.update(MKL_NUM_THREADS='7', PYTORCH_ALLOC_CONF='max_split_size_mb:64')"
    assert failure_of(on_gpu(loop(before, after))).needs == {
        "PYTORCH_ENABLE_MPS_FALLBACK": "1",
        "PYTORCH_ALLOC_CONF": "max_split_size_mb:64",
    }


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        (
            {
                "after": "import hydra",
                "inside": "if len(rows) == 8: raise torch.OutOfMemoryError('CUDA out of memory')",
                "start": "hydra.main(version_base=None)(train)()",
            },
            "oom",
            "out of memory",
        ),
        ({"inside": "torch.cuda.CUDAGraph.capture_begin(None)"}, "error", "captures a CUDA graph"),
        ({"inside": "raise RuntimeError('CUDA error: invalid device ordinal')"}, "error", "cuda:N"),
        ({"inside": "loss = loss * float('inf')"}, "numerics", "overflow in every step"),
    ],
    ids=["hydra", "graph", "ordinal", "fused"],
)
def test_a_failure_is_named_for_what_it_is(on_gpu, keys, status, words):
    failure = failure_of(on_gpu(loop(**keys)))
    assert (failure.status, words in failure.message) == (status, True), failure.message


def test_a_service_follows_a_script_to_the_cpu_and_its_variables(stand_in, tmp_path):
    """The stand-in has the type of a Mac's GPU, which the script does not know."""
    (root := tmp_path / "project").mkdir()
    name = "PYTORCH_ENABLE_MPS_FALLBACK"
    before = f"in_time = '{name}' in os.environ; os.environ.update({name}='1')"
    (root / "train.py").write_text(loop(before, "assert in_time"))
    variables = stand_in[2] | {"STAND_IN_CARD_TYPE": "mps"}
    spec = {"model": "script:train.py", "root": str(root), "objective": "throughput"}
    spec |= {"dtypes": ["as-is"], "limits": {"max_batch_size": 8, "min_batch_size": 4}}
    with serving(tmp_path, "--allow-code", root, all_frameworks=True, **variables) as service:
        job = service.client.submit(spec)
        report = job.wait(300)
        assert (report.recommendation.device, report.recommendation.confirmed) == ("cpu", True)
        assert "Stand-in GPU stands idle" in warnings_of(report)["gpu_idle"]
        assert service.client.lookup_reasons(spec, accept_busy=True) == []
        assert service.client.lookup(spec, accept_busy=True).job_id == job.id
        assert job.resume().cancel().status in ("queued", "running", "cancelled")
