"""Where runs happen: the interface, and this machine."""

from __future__ import annotations

import contextlib
import socket
import sys
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from batchfit._errors import JobError
from batchfit._process.device_lock import SHARING_THE_HOST, is_held
from batchfit._process.devices import list_devices
from batchfit._process.host import available_memory
from batchfit._records.environment import Device
from batchfit_probe import registry
from batchfit_service._running.child import Child


def lane_of(device: Device) -> str:
    """What a run holds while it measures."""
    return f"{device.node}/{'host' if device.kind in SHARING_THE_HOST else device.id}"


class Executor(ABC):
    """Lists devices, and starts workers on them."""

    # Whether a GPU can be asked for by its number.
    numbers_gpus = True

    @abstractmethod
    def devices(
        self, framework: str, interpreter: str | None = None, may_ask: bool = True
    ) -> list[Device]:
        """The preferred one first. Raises JobError if the framework cannot be had. Without
        `may_ask`, no interpreter is started, and an unknown one has no devices."""

    @abstractmethod
    def all_devices(self) -> list[Device]:
        """Of every framework."""

    @abstractmethod
    def start(self, order: dict[str, Any], device: Device) -> Child:
        """Start a worker for `order` on the device."""

    def packages(self, device: Device) -> dict[str, str] | None:
        """The versions that are installed where the device is; None if that is this machine."""
        return None

    def is_held(self, device: Device) -> bool:
        """Whether any job measures on it, as far as that shows from here."""
        return False

    def close(self) -> None:  # noqa: B027
        """Called when the service stops."""


class LocalExecutor(Executor):
    """Devices are found by a probe, so that this process imports no framework."""

    def __init__(self) -> None:
        self._asking = threading.Lock()
        self._found: dict[tuple[str, str | None, int], list[Device]] = {}

    def devices(
        self, framework: str, interpreter: str | None = None, may_ask: bool = True
    ) -> list[Device]:
        if framework == "auto" and not interpreter:
            framework = next(iter(registry.installed()), framework)
        if (
            key := (framework, interpreter, _last_installation(interpreter))
        ) not in self._found and may_ask:
            with self._asking:
                if key not in self._found:
                    self._found[key] = found = list_devices(framework, interpreter)
                    self._found[found[0].framework, *key[1:]] = found
        return list(map(_here_and_now, self._found.get(key, [])))

    def all_devices(self) -> list[Device]:
        devices = []
        for framework in registry.installed():
            with contextlib.suppress(JobError):
                devices += self.devices(framework)
        return devices or self.devices("auto")

    def is_held(self, device: Device) -> bool:
        return is_held(device.id)

    def start(self, order: dict[str, Any], device: Device) -> Child:
        return Child("batchfit_service._running.worker", order | {"device": device.id})


def _last_installation(interpreter: str | None) -> int:
    """Changes with any package, so that an upgraded framework is asked for its version again."""
    folders = Path(interpreter or sys.executable).parent.parent.glob("lib*/python*/*-packages")
    return max((folder.stat().st_mtime_ns for folder in folders), default=0)


def _here_and_now(device: Device) -> Device:
    changes: dict[str, object] = {"node": socket.gethostname()}
    if device.shares_host_memory:
        changes["free_memory_bytes"] = min(available_memory(), device.total_memory_bytes or 0)
    return device.model_copy(update=changes)
