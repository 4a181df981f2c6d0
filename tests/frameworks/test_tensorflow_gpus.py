"""TensorFlow's GPU devices against stand-ins, since CI has no GPU. Replacing a name that the
installed TensorFlow lacks is an error."""

import ctypes
from types import SimpleNamespace
from unittest import mock

import pytest

from batchfit_probe.devices import gpu_driver
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession

pytestmark = pytest.mark.xdist_group("in-process tensorflow")
MIB, GIB = 2**20, 2**30


class StandInGpu:
    """A 16 GiB GPU whose driver and TensorFlow's pool follow their documented behaviour."""

    def __init__(self):
        self.context = self.limit = self.pool = self.peak = self.kernels = 0

    def allocate(self, size):
        self.pool, self.kernels, self.peak = self.limit, 200 * MIB, max(self.peak, size)

    def configure(self, device, configurations):
        if self.pool:
            raise RuntimeError("Virtual devices cannot be modified after being initialized")
        self.limit = configurations[0].memory_limit * MIB

    def library(self, prefix):
        def memory(free, total):
            self.context = 400 * MIB
            free[0], total[0] = 16 * GIB - self.context - self.pool - self.kernels, 16 * GIB

        def bus_id(text, length, device):
            text.value = b"0000:3B:00.0"

        def version(number):
            number[0] = 12080 if prefix == "cu" else 60443482

        own = {"cu": ("DevicePrimaryCtxRetain", "CtxSetCurrent"), "hip": ("SetDevice",)}[prefix]
        calls = dict.fromkeys(("Init", "DeviceGet", *own), lambda *_: 0)
        calls |= {"MemGetInfo_v2" if prefix == "cu" else "MemGetInfo": memory}
        calls |= {"DeviceGetPCIBusId": bus_id, "DriverGetVersion": version}
        return SimpleNamespace(**{prefix + name: call for name, call in calls.items()})


@pytest.fixture
def install(monkeypatch):
    from batchfit_probe.backends.tensorflow import devices
    from batchfit_probe.backends.tensorflow.framework import TensorFlow, tf

    def install(kind, **details):
        card, experimental = StandInGpu(), tf.config.experimental
        details = {"device_name": "METAL" if kind == "metal" else "Stand-in"} | details
        for owner, name, stand_in in (
            (tf.config, "list_physical_devices", lambda kind: ["card"]),
            (tf.config, "set_logical_device_configuration", card.configure),
            (tf.sysconfig, "get_build_info", lambda: {"is_rocm_build": kind == "rocm"}),
            (experimental, "get_device_details", lambda device: details),
            (experimental, "get_memory_info", lambda name: {"current": 0, "peak": card.peak}),
            (experimental, "reset_memory_stats", lambda name: setattr(card, "peak", 0)),
            (gpu_driver, "_load", lambda kind: card.library("cu" if kind == "cuda" else "hip")),
        ):
            monkeypatch.setattr(owner, name, stand_in)
        return card, TensorFlow(), devices

    return install


@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_a_gpu_counts_its_context_and_kernels_but_not_its_unused_pool(install, kind):
    card, framework, _ = install(kind)
    device = framework.open_device("auto")
    info = device.info
    assert (info.id, info.free_memory_bytes, info.bus_id) == (f"{kind}:0", 16 * GIB, "0000:3b:00.0")
    assert info.driver == {"cuda": "CUDA 12.8", "rocm": "HIP 6.4"}[kind]
    device.set_cap(4 * GIB)
    card.allocate(GIB)
    assert (card.pool, device.peak_bytes()) == (4 * GIB - 400 * MIB, GIB + 600 * MIB)
    device.set_cap(2 * GIB)  # too late to apply, and no error
    device.reset_peak()
    device.synchronize()
    assert (device.peak_bytes(), device.held_bytes()) == (600 * MIB, 0)


@pytest.mark.parametrize(("own", "pool"), [(None, 4096), (1024, 1024), (9000, 4096)])
def test_a_program_may_set_memory_growth_and_gets_the_lower_limit(monkeypatch, own, pool):
    """On TensorFlow's real settings, with a made-up GPU in its list of devices."""
    from tensorflow.python.eager import context

    from batchfit_probe.backends.tensorflow.pool import Pool, tf

    fresh, gpu = context.Context(), context.PhysicalDevice("/physical_device:GPU:0", "GPU")
    fresh._initialize_physical_devices()
    fresh._physical_devices.append(gpu)
    monkeypatch.setattr(context, "_context", fresh)
    (ours := Pool()).limit(4 * GIB)
    tf.config.experimental.set_memory_growth(gpu, True)
    if own:
        limit = tf.config.LogicalDeviceConfiguration(memory_limit=own)
        tf.config.experimental.set_virtual_device_configuration(gpu, [limit])
    ours.limit(4 * GIB)
    (found,) = tf.config.get_logical_device_configuration(gpu)
    assert (found.memory_limit, ours.size) == (pool, pool * MIB)


def test_the_scratch_memory_of_a_kernel_search_is_not_the_peak(install):
    card, framework, _ = install("cuda")
    session, needs = StepSession(framework), iter((9 * GIB, GIB))
    session.open("cuda")
    session._workload = mock.Mock(compile_seconds=None)
    session._workload.warm_up_step = lambda: card.allocate(next(needs)) or True
    assert session.warm_up(8, "fp32", 1).peak_memory_bytes == GIB + 600 * MIB


@pytest.mark.parametrize(("capability", "bf16"), [((7, 5), "emulated"), ((8, 0), "native")])
def test_dtypes_follow_the_compute_capability(install, capability, bf16):
    _, framework, _ = install("cuda", compute_capability=capability)
    dtypes = framework.devices()[0].dtypes
    assert (dtypes["bf16"], "tf32" in dtypes) == (bf16, bf16 == "native")


def test_metal_on_apple_silicon_is_measured_as_the_process(install, monkeypatch):
    _, framework, devices = install("metal")
    monkeypatch.setattr(devices.platform, "machine", lambda: "arm64")
    device = framework.open_device("gpu")
    device.reset_peak()
    before = device.peak_bytes()
    ctypes.memset(ctypes.create_string_buffer(128 * MIB), 1, 128 * MIB)
    device.synchronize()
    assert device.peak_bytes() - before > 100 * MIB
    assert (device.info.id, device.has_xla, "fp64" in device.info.dtypes) == ("metal", False, False)


def test_metal_on_an_intel_mac_reads_the_system_counter_or_gives_null(install, monkeypatch):
    _, framework, devices = install("metal")
    monkeypatch.setattr(devices.platform, "machine", lambda: "x86_64")
    assert framework.open_device("metal").peak_bytes() is None
    used = [GIB]
    listing = '"PerformanceStatistics" = {{"inUseVidMemoryBytes"={},"vramFreeBytes"={}}}'.format
    monkeypatch.setattr(
        devices.subprocess, "check_output", lambda *_, **__: listing(used[0], 8 * GIB - used[0])
    )
    device = framework.open_device("metal")
    used[0] = 3 * GIB
    assert (device.peak_bytes(), device.info.total_memory_bytes) == (2 * GIB, 8 * GIB)


def test_a_live_model_whose_caller_reserved_the_gpu_is_told_how_to_free_it(install):
    card, framework, _ = install("cuda")
    card.pool = 15 * GIB
    with pytest.raises(Failure, match="TF_FORCE_GPU_ALLOW_GROWTH"):
        framework.workload(
            {"compile": False, "live": True}, None, framework.open_device("cuda"), None
        )
