"""Runs jobs on a Ray cluster. Ray itself stays in child processes: one that watches the nodes, and
a driver for each run, whose actor Ray ends if that driver dies."""

from __future__ import annotations

import importlib.util
import logging
import threading
from typing import Any

from batchfit import BatchfitError
from batchfit._errors import JobError
from batchfit._records.environment import Device
from batchfit_service._running.child import Child
from batchfit_service._running.executor import Executor

_DRIVER = "batchfit_service._running.ray_driver"
_FIRST_LISTING_SECONDS, _RECONNECT_SECONDS = 120, 3
# The node ends the worker in time by itself; the driver stays to pass its last report on.
_DRIVER_GRACE_SECONDS = 8


class RayExecutor(Executor):
    """The cluster's devices, as its watcher last reported them."""

    # Ray decides which of a node's GPUs a task gets.
    numbers_gpus = False

    def __init__(self, address: str) -> None:
        if importlib.util.find_spec("ray") is None:
            fix = 'run `pip install ".[ray]"` in a clone of batchfit'
            raise BatchfitError(f"the Ray executor needs the package ray; {fix}")
        self._address = address
        self._nodes: dict[str, dict[str, Any]] = {}
        self._problem: str | None = "it has not answered yet"
        self._has_news, self._closed = threading.Event(), threading.Event()
        self._watcher = Child(_DRIVER, {"address": address})
        threading.Thread(target=self._watch, daemon=True).start()

    def devices(
        self, framework: str, interpreter: str | None = None, may_ask: bool = True
    ) -> list[Device]:
        devices = self.all_devices()
        framework = devices[0].framework if framework == "auto" and devices else framework
        found = [device for device in devices if device.framework == framework]
        if not found:
            message = f"no node of the cluster has {framework}; install it beside batchfit on one"
            raise JobError("device_not_found", message)
        return sorted(found, key=lambda device: device.kind == "cpu")

    def all_devices(self) -> list[Device]:
        self._has_news.wait(_FIRST_LISTING_SECONDS)
        if self._problem:
            message = f"the Ray cluster at {self._address} cannot be used: {self._problem}"
            raise JobError("cluster_unavailable", message)
        return [
            Device(**device | {"node": name})
            for name, node in self._nodes.items()
            for device in node["devices"]
        ]

    def start(self, order: dict[str, Any], device: Device) -> Child:
        # A node that has just gone is reported by the driver.
        node = self._nodes.get(str(device.node), {})
        place = {"node": node.get("id"), "kind": device.kind, "device": device.id}
        place |= {key: node.get(key) for key in ("cpus", "unlike_cards")}
        return Child(
            _DRIVER, {"address": self._address, "run": order, **place}, _DRIVER_GRACE_SECONDS
        )

    def packages(self, device: Device) -> dict[str, str] | None:
        return dict(self._nodes.get(str(device.node), {}).get("packages", {}))

    def close(self) -> None:
        self._closed.set()
        self._watcher.stop()

    def _watch(self) -> None:
        while True:
            for event in self._watcher.events():
                self._nodes, self._problem = event.get("nodes", {}), event.get("problem")
                self._has_news.set()
            if self._closed.wait(0):
                return
            self._nodes, self._problem = {}, self._problem or "the connection was lost"
            self._has_news.set()
            logging.getLogger("batchfit").warning("Ray at %s: %s", self._address, self._problem)
            if self._closed.wait(_RECONNECT_SECONDS):
                return
            self._watcher = Child(_DRIVER, {"address": self._address})
