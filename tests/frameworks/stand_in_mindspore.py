"""Run by test_mindspore_cards.py: opens stand-in cards, and fails if they are misread."""

from types import SimpleNamespace
from unittest import mock

import mindspore as ms

from batchfit_probe import mindspore as backend

GIB, caps = 2**30, []
card = SimpleNamespace(name="Stand-in", total_memory=16 * GIB, free_memory=15.5 * GIB)
for kind, target, dtypes in (("cuda", "GPU", 2), ("ascend", "Ascend", 3)):
    for runtime in (ms.runtime, ms.hal):
        memory = {
            "max_memory_reserved": 2 * GIB,
            "max_memory_allocated": GIB,
            "memory_allocated": 7,
        }
        memory |= dict.fromkeys(("synchronize", "reset_peak_memory_stats", "empty_cache"))
        calls = {name: mock.Mock(return_value=value) for name, value in memory.items()}
        found = {"is_available": target.__eq__, "device_count": lambda _: 1}
        with (
            mock.patch.multiple(ms.hal, **found, get_device_properties=lambda *_: card),
            mock.patch.multiple(runtime, **calls),
            mock.patch.object(backend, "_RUNTIME", runtime),
            mock.patch.object(ms, "set_device") as select,
            mock.patch.object(ms.runtime, "set_memory", lambda max_size: caps.append(max_size)),
            mock.patch.object(
                ms, "set_context", lambda max_device_memory: caps.append(max_device_memory)
            ),
        ):
            device = backend.MindSpore().open_device("auto")
            device.set_cap(4 * GIB), device.reset_peak(), device.synchronize(), device.empty_cache()
            assert (device.info.id, len(device.info.dtypes)) == (f"{kind}:0", dtypes)
            assert (device.peak_bytes(), device.held_bytes(), caps.pop()) == (
                2.5 * GIB,
                7,
                "3.500GB",
            )
            assert all(call.called for call in calls.values()) and select.call_args.args == (
                target,
            )
