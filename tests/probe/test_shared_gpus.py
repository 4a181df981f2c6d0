"""Who else is on a GPU, and which GPU it is. The drivers here are stand-ins."""

import os
import shutil
import subprocess
import time

import pytest

import stand_in_nvml
from batchfit._process import gpu_identity, meters, neighbours
from batchfit._process.neighbours import Neighbours
from batchfit_probe.protocol.messages import DeviceInfo
from support import need

GIB = 2**30
# It shows as number N the GPU whose UUID is STAND_IN_FIRST_CARD + N.
_DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGet(int *gpu, int index) {
    *gpu = atoi(getenv("STAND_IN_FIRST_CARD")) + atoi(getenv("CUDA_VISIBLE_DEVICES"));
    return 0;
}
int cuDeviceGetUuid_v2(char *uuid, int gpu) { memset(uuid, gpu, 16); return 0; }
"""


def _gpu(held=0):
    return DeviceInfo("cuda:0", "cuda", "Stand-in", 16 * GIB, 16 * GIB - held, {}, uuid="1")


def test_a_process_that_only_holds_a_context_is_not_computing(monkeypatch):
    nvml, ended = stand_in_nvml.install(monkeypatch), time.monotonic()
    nvml.contexts = {1: GIB // 2}
    # Our own last steps stay in the counter for a while.
    nvml.busy = lambda: 90 * (time.monotonic() < ended + 0.2)
    assert Neighbours().activity(_gpu(GIB // 2)) is None
    nvml.busy = lambda: 40
    monkeypatch.setattr(neighbours, "_SETTLING_SECONDS", 0.1)
    assert Neighbours().activity(_gpu(GIB // 2)) == "were computing on Stand-in"


def test_the_callers_memory_is_not_held_by_others(monkeypatch):
    nvml = stand_in_nvml.install(monkeypatch)
    nvml.contexts = {os.getpid(): 6 * GIB}
    assert Neighbours().activity(_gpu(6 * GIB)) is None
    assert Neighbours().activity(_gpu(9 * GIB)) == "held 3.00 GiB of Stand-in"


def test_an_energy_counter_that_stands_still_is_none(monkeypatch):
    nvml = stand_in_nvml.install(monkeypatch)
    assert meters.Meter(_gpu()).has_energy()
    nvml.millijoules = lambda: 5000
    monkeypatch.setattr(meters, "_LONGEST_STANDSTILL", 0.1)
    meter, start = meters.Meter(_gpu()), time.monotonic()
    assert (meter.has_energy(), meter.joules(start, time.monotonic())) == (False, None)


def test_a_gpu_is_locked_by_what_it_is_not_by_its_number(monkeypatch, tmp_path):
    build = [need(shutil.which("cc"), "cc"), "-shared", "-fPIC", "-xc", "-", "-o", "libcuda.so.1"]
    subprocess.run(build, input=_DRIVER, text=True, cwd=tmp_path, check=True)
    monkeypatch.setattr(gpu_identity, "DRIVER_FILES", {"cuda": (os.devnull,)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def identity(device, first_gpu):
        monkeypatch.setenv("STAND_IN_FIRST_CARD", str(first_gpu))
        return gpu_identity.gpu_identity(device)

    assert identity("cuda:0", first_gpu=1) == "01" * 16
    assert identity("auto", first_gpu=2) == identity("cuda:1", first_gpu=1) == "02" * 16


@pytest.mark.parametrize("files", [{}, {"rocm": (os.devnull,)}])
def test_without_the_drivers_word_the_masks_entry_names_the_gpu(monkeypatch, files):
    monkeypatch.setattr(gpu_identity, "DRIVER_FILES", files)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "70,71")
    assert gpu_identity.gpu_identity("rocm:1") == "71"
