"""The machine's devices, found once by a probe so that this process imports no framework."""

from __future__ import annotations

import contextlib
import threading

from batchfit._devices import list_devices
from batchfit._errors import JobError
from batchfit._frameworks import framework_for
from batchfit._host import available_memory
from batchfit._report import Device
from batchfit._spec import Spec
from batchfit_probe import registry


class Inventory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: dict[tuple[str, str | None], list[Device]] = {}

    def for_job(self, spec: Spec) -> list[Device]:
        """Raises JobError, and tries again next time, while the framework cannot be loaded."""
        return self.of(framework_for(spec), spec.interpreter)

    def for_lookup(self, spec: Spec) -> list[Device]:
        """A lookup runs no code, so another interpreter is not asked for its devices."""
        if not spec.interpreter:
            return self.for_job(spec)
        with contextlib.suppress(JobError):
            self.of("auto")
        with self._lock:
            return [_with_free_memory(d) for found in self._found.values() for d in found]

    def all(self) -> list[Device]:
        """Of every framework that is installed here and loads."""
        devices = self.of("auto")
        for framework in registry.installed()[1:]:
            with contextlib.suppress(JobError):
                devices += self.of(framework)
        return devices

    def of(self, framework: str, interpreter: str | None = None) -> list[Device]:
        if framework == "auto" and not interpreter:
            framework = next(iter(registry.installed()), framework)
        with self._lock:
            if (framework, interpreter) not in self._found:
                self._found[framework, interpreter] = list_devices(framework, interpreter)
            return list(map(_with_free_memory, self._found[framework, interpreter]))


def _with_free_memory(device: Device) -> Device:
    if not device.shares_host_memory:
        return device
    free = min(available_memory(), device.total_memory_bytes or 0)
    return device.model_copy(update={"free_memory_bytes": free})
