"""A GPU that goes unused is explained. The GPUs and their drivers here are stand-ins."""

import subprocess
import sys

import pynvml
import pytest

import batchfit
import stand_in_nvml
from batchfit._analysis.unused_gpus import Installation
from batchfit._process import devices
from batchfit._process import gpus as machine
from batchfit._process.gpus import Gpus
from batchfit._tuning.doctor import examine
from batchfit_cli._display import print_examination
from batchfit_probe import registry
from batchfit_probe.protocol.messages import GpuSupport, Runtime
from support import descriptor, need, warnings_of

_CU130 = {"cuda": "13.0", "architectures": ["sm_75", "sm_80", "sm_90", "sm_120"]}
_NO_LIBRARIES = {"cuda": "12", "missing_libraries": ["libcudnn.so.9"]}
_APPLE = Gpus("mps", ["Apple GPU"])


def _nvidia(driver="580.65", cuda=13, capability=80, count=1):
    return Gpus("cuda", ["Card"] * count, driver, cuda=cuda, capabilities={"Card": capability})


def _installed(framework="torch", kinds=("cuda",), python="3.12.1", variables=None, **support):
    support = GpuSupport(list(kinds), **{"machine": "arm64", "has_torch": False} | support)
    return Installation(Runtime(framework, "2.14", python, 1), support, "/a b/py", variables or {})


@pytest.mark.parametrize(
    ("installed", "gpus", "expected"),
    [
        (_installed(kinds=()), _nvidia(), "`'/a b/py' -m pip install --force-reinstall torch"),
        (_installed(kinds=()), _nvidia(), "whl/cu130`"),
        (_installed(kinds=()), _nvidia(capability=61), "whl/cu126`"),
        (_installed(**_CU130), _nvidia("550.54", 12), "needs driver 580; this one is 550.54"),
        (_installed(**_CU130), _nvidia("550.54", 12), "whl/cu126`"),
        (_installed(**_CU130), _nvidia("570.86", 12, 120), "Upgrade the driver to 580 or later."),
        (_installed(**_CU130), _nvidia("470.82", 11, 61), "525 or later. Run"),
        (_installed(**_CU130), Gpus("rocm", ["Card"]), "no support for ROCm. Run"),
        (_installed(**_CU130), Gpus("xpu", ["Card"]), "whl/xpu`"),
        (_installed(kinds=()), Gpus("cuda", ["Card"], fault="No driver."), "No driver."),
        (_installed(variables={"CUDA_VISIBLE_DEVICES": "1"}), _nvidia(), "run from 0 to 0"),
        (_installed(variables={"CUDA_VISIBLE_DEVICES": "0,0"}), _nvidia(), "none may repeat"),
        (_installed(complaint="Error 802", **_CU130), _nvidia(), "It says: Error 802"),
        (_installed("tensorflow", **_NO_LIBRARIES), _nvidia(), '"tensorflow[and-cuda]==2.14"'),
        (_installed("tensorflow", has_torch=True, **_NO_LIBRARIES), _nvidia(), "--interpreter"),
        (_installed("mindspore", **_NO_LIBRARIES), _nvidia(), "cannot find libcudnn.so.9"),
        (_installed("tensorflow", ()), _APPLE, 'install "tensorflow==2.19.*" "tensorflow-metal'),
        (_installed("tensorflow", (), "3.13.0"), _APPLE, "python3.12 -m venv"),
        (_installed(kinds=["mps"], machine="x86_64"), _APPLE, "Rosetta"),
        (_installed("tvm", ()), _APPLE, "USE_METAL"),
    ],
)
def test_each_cause_comes_with_its_fix(installed, gpus, expected):
    cause = installed.why_unused(gpus)
    assert expected in cause.message
    assert not cause.is_deliberate


@pytest.mark.parametrize(("mask", "listed"), [("", []), ("-1", []), ("1", ["Card"])])
def test_a_mask_is_named_and_is_no_fault(mask, listed):
    installed = _installed(variables={"CUDA_VISIBLE_DEVICES": mask}, **_CU130)
    cause = installed.why_unused(_nvidia(count=2), listed)
    assert (cause.is_deliberate, "CUDA_VISIBLE_DEVICES=" in cause.message) == (True, True)


@pytest.mark.parametrize(
    ("built", "capability", "fix"),
    [
        ("sm_75 sm_80", 86, None),
        ("sm_80 compute_90", 120, None),
        ("sm_75 sm_80", 61, "cu126"),
        ("sm_80 sm_90a", 120, "cu130"),
    ],
)
def test_a_listed_gpu_may_have_no_kernels(built, capability, fix):
    installed = _installed(architectures=built.split())
    cause = installed.why_unused(_nvidia(capability=capability), ["Card"])
    assert fix in cause.message if fix else cause is None


def test_gpus_are_found_on_the_bus_without_the_processors_own(monkeypatch, tmp_path):
    for address, vendor, kind, memory in (
        ("0000:00:02.0", "0x8086", "0x030000", 0),
        ("0000:01:00.0", "0x10de", "0x030200", 0),
        ("0000:01:00.1", "0x10de", "0x040300", 0),
        ("0000:03:00.0", "0x1002", "0x120000", 2**37),
        ("0000:04:00.0", "0x1002", "0x030000", 2**29),
        ("0000:05:00.0", "0x8086", "0x030000", 0),
    ):
        (folder := tmp_path / address).mkdir()
        for name, value in {"vendor": vendor, "class": kind, "mem_info_vram_total": memory}.items():
            (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(machine, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(machine, "AMD_DRIVER", tmp_path / "kfd")
    monkeypatch.setattr(machine.platform, "system", lambda: "Linux")

    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    nvidia, amd, intel = found = machine.gpus_on_machine()
    assert [name[-7:] for gpus in found for name in gpus.names] == [
        "01:00.0",
        "03:00.0",
        "05:00.0",
    ]
    assert ("reboot" in nvidia.fault, "amdgpu" in amd.fault, intel.fault) == (True, True, None)
    # A driver that works and shows none: the GPUs are other jobs'.
    stand_in_nvml.install(monkeypatch, gpus=())
    assert [gpus.kind for gpus in machine.gpus_on_machine()] == ["rocm", "xpu"]


@pytest.fixture
def unusable_gpu(monkeypatch):
    """The real frameworks, beside a driver that is too old for any."""
    stand_in_nvml.install(monkeypatch, driver=("418.39", 10010))
    monkeypatch.setattr(machine.platform, "system", lambda: "Linux")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-stand-in")


@pytest.mark.long
def test_doctor_fails_beside_an_unusable_gpu_and_says_why(unusable_gpu, capsys):
    examination = examine("auto", "torch")
    print_examination(examination)
    printed = capsys.readouterr().out
    assert (examination.ok, examination.checks[0].name) == (False, "GPU")
    assert "Stand-in A100 (driver 418.39)\n  torch lists 0 of 1. " in printed
    assert "Upgrade the driver to 580" in printed


@pytest.mark.long
def test_a_job_says_before_its_first_trial_that_it_landed_on_the_cpu(unusable_gpu, caplog):
    said = []
    job = descriptor("Plain", limits={"max_batch_size": 1}, device="auto")
    report = batchfit.tune(job, on_trial=lambda trial: said.append(caplog.text))
    message = warnings_of(report)["gpu_unusable"]
    assert message.startswith("This job runs on the CPU, not on the Stand-in A100. ")
    assert message in said[0]
    assert "Upgrade the driver" in batchfit.tune(job | {"device": "cuda"}).error.message


@pytest.mark.long
@pytest.mark.parametrize("framework", ["tensorflow", "mindspore", "tvm"])
def test_every_framework_says_what_it_lacks(framework):
    need(framework in registry.installed(), framework)
    found = devices.survey(framework, None)
    if len(found.devices) == 1:
        cause = Installation(found.runtime, found.support, "python", {}).why_unused(_nvidia())
        assert cause.is_certain, cause.message


def test_on_windows_the_client_imports_and_measuring_points_to_wsl():
    script = """
import platform, sys
import httpx2, psutil, rich.progress, typer
sys.modules["fcntl"], platform.system = None, lambda: "Windows"
import batchfit_client, batchfit_cli._report, batchfit_cli._going_on
from batchfit_cli import main
for words in ("tune standin:model", "serve", "doctor", "devices"):
    sys.argv[1:] = words.split()
    try:
        main()
    except SystemExit as stop:
        print(stop.code)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["2"] * 4, done.stderr
    assert [("run it in WSL" in line) for line in done.stderr.splitlines()] == [True] * 4
