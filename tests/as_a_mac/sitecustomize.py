"""With this folder on PYTHONPATH, Linux stands in for macOS in every Python process: nothing is
forked, files are guarded by the mirror with neither an overlay nor Landlock, and a process's peak
memory cannot be reset. macOS's sandbox has no stand-in, so only Python's hooks stop a write."""

import os
from dataclasses import replace

from batchfit_probe.hooks import after_import, wrap


def _spawn_workers(context):
    default, spawn = context._default_context, context._concrete_contexts["spawn"]
    default._default_context = spawn
    type(default).get_all_start_methods = lambda _: ["spawn", "fork", "forkserver"]


def _use_the_sandbox(choosing):
    choosing.choose = lambda plan, allows_unprotected: replace(plan, method="sandbox")


def _keep_the_peak(memory):
    def reset(meter):
        meter._stale_peak = memory.usage(meter._pid).peak

    memory.PeakMeter.reset = reset


def _poll_often(watchdog):
    wrap(watchdog.Watchdog, "_safe_rest", lambda *_: 0.0)


after_import("multiprocessing.context", _spawn_workers)
after_import("batchfit._process.protection.choosing", _use_the_sandbox)
after_import(
    "batchfit_probe.guard.sandbox", lambda own: wrap(own, "allow_writes_only_in", lambda *_: None)
)
after_import("batchfit_probe.devices.process_memory", _keep_the_peak)
after_import("batchfit._process.watchdog", _poll_often)
# Each start then imports its framework anew, which only some tests have the time for.
if not os.environ.get("AS_A_MAC_WITH_FORKED_PROBES"):
    after_import("batchfit._process.launcher", lambda own: setattr(own, "CAN_FORK", False))
