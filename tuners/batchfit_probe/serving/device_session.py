"""The operations that every probe answers, whoever owns the loop: opening and testing a device."""

from __future__ import annotations

import time
from collections.abc import Callable

from batchfit_probe.interfaces import Device, Framework
from batchfit_probe.options import OPTIONS
from batchfit_probe.protocol.messages import DeviceInfo, GpuSupport, Opened, Runtime, refusal

Options = dict[str, bool | int] | None


class DeviceSession:
    """The signatures of a session's public methods are the protocol: both ends read their types."""

    _device: Device
    _cap: int | None = None

    def __init__(self, framework: Framework) -> None:
        self._framework = framework

    def devices(self) -> tuple[list[DeviceInfo], Runtime]:
        return self._framework.devices(), self._framework.runtime()

    def gpu_support(self) -> GpuSupport | None:
        return self._framework._gpu_support()

    def open(self, kind: str, options: Options = None) -> Opened:
        """`options` are those of the trials that this probe will run."""
        for name, value in (options or {}).items():
            OPTIONS[name](value).before_start(self._framework.runtime().framework)
        device = self._framework.open_device(kind)
        if device is None:
            raise refusal("device_not_found", f"there is no {kind} device")
        self._device = device
        return Opened(device.info, self._framework.runtime())

    def cap(self, size: int) -> None:
        self._device.set_cap(size)
        self._cap = size

    def test_allocation(self, size: int) -> tuple[int | None, int | None]:
        """The peak counter before and after an allocation that is freed again."""
        test = self._framework.self_test_workload(self._device)
        test.allocate(2**20)
        self._device.empty_cache()
        self._device.reset_peak()
        before = self._device.peak_bytes()
        test.allocate(size)
        return before, self._device.peak_bytes()

    def test_timing(self, rounds: int) -> list[tuple[float, float]]:
        """Seconds per product, from short synchronised blocks and from long fetched runs."""
        test = self._framework.self_test_workload(self._device)

        def fetched(times: int) -> float:
            test.fetch()
            start = time.perf_counter()
            test.multiply(times)
            test.fetch()
            return (time.perf_counter() - start) / times

        fetched(2)
        count = max(1, round(0.04 / fetched(4)))
        return [
            (self._timed(lambda: test.multiply(count)) / count, fetched(5 * count))
            for _ in range(rounds)
        ]

    def test_dtype(self, dtype: str) -> tuple[str, float]:
        return self._framework.self_test_workload(self._device).run_dtype(dtype)

    def _timed(self, work: Callable[[], object]) -> float:
        self._device.synchronize()
        start = time.perf_counter()
        work()
        self._device.synchronize()
        return time.perf_counter() - start
