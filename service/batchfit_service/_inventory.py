"""The machine's devices, found once by a probe so that this process imports no framework."""

from __future__ import annotations

import threading

from batchfit._devices import list_devices
from batchfit._host import available_memory
from batchfit._report import Device


class Inventory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._devices: list[Device] = []

    def devices(self) -> list[Device]:
        """Raises JobError, and tries again next time, while no framework can be loaded."""
        with self._lock:
            self._devices = self._devices or list_devices()
        free = available_memory()
        return [
            device.model_copy(
                update={"free_memory_bytes": min(free, device.total_memory_bytes or 0)}
            )
            if device.kind in ("cpu", "mps")
            else device
            for device in self._devices
        ]
