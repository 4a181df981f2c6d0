"""Run by test_mindspore.py: opens stand-in GPUs, and fails if they are misread."""

import itertools
from types import SimpleNamespace
from unittest import mock

import mindspore as ms

from batchfit_probe.backends.mindspore import devices
from batchfit_probe.backends.mindspore.framework import MindSpore
from batchfit_probe.devices import gpu_driver

GIB, caps = 2**30, []
driver = SimpleNamespace(memory=lambda: gpu_driver.Memory(15.5 * GIB, 16 * GIB), bus_id=lambda: "0")
driver.driver = lambda: "CUDA 11.6"


def properties(index, target):
    """A GPU gives no free memory, and Ascend no size at all until it has computed."""
    is_ready = target == "GPU" or ms.ops.ones.called
    return SimpleNamespace(name="Stand-in", total_memory=16 * GIB * is_ready)


GPUS = (("cuda", "GPU", 2, GIB / 2), ("ascend", "Ascend", 3, 0))
for (kind, target, dtypes, context), runtime in itertools.product(GPUS, (ms.runtime, ms.hal)):
    memory = {"max_memory_reserved": 2 * GIB, "max_memory_allocated": GIB, "memory_allocated": 7}
    memory |= dict.fromkeys(("synchronize", "reset_peak_memory_stats", "empty_cache"))
    calls = {name: mock.Mock(return_value=value) for name, value in memory.items()}
    found = {"is_available": target.__eq__, "device_count": lambda _: 1}
    with (
        mock.patch.multiple(ms.hal, **found, get_device_properties=properties),
        mock.patch.multiple(runtime, **calls),
        mock.patch.object(devices, "_RUNTIME", runtime),
        mock.patch.object(ms.ops, "ones"),
        mock.patch.object(gpu_driver, "Gpu", lambda *_: driver),
        mock.patch.object(ms, "set_device") as select,
        mock.patch.object(ms.runtime, "set_memory", lambda max_size: caps.append(max_size)),
        mock.patch.object(
            ms, "set_context", lambda max_device_memory: caps.append(max_device_memory)
        ),
    ):
        device = MindSpore().open_device("auto")
        device.set_cap(4 * GIB), device.reset_peak(), device.synchronize(), device.empty_cache()
        info = device.info
        assert (info.id, len(info.dtypes), info.total_memory_bytes) == (
            f"{kind}:0",
            dtypes,
            16 * GIB,
        )
        assert (device.peak_bytes(), device.held_bytes()) == (GIB + context, 7)
        assert caps.pop() == f"{4 - context / GIB:.3f}GB"
        unused = {"max_memory_reserved", *["empty_cache"] * (kind == "cuda")}
        assert {name for name, call in calls.items() if not call.called} == unused
        device.set_cap(1)
        assert caps.pop() == "0.001GB"
        assert select.call_args.args == (target,)
