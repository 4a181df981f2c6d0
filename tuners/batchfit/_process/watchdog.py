"""Watches a probe's host memory from outside, and stops it before the host suffers."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence

import psutil

from batchfit._process.host import available_memory
from batchfit._units import GIB, MIB, format_bytes
from batchfit_probe.devices.process_memory import PeakMeter, usage
from batchfit_probe.protocol.messages import Failure

_WORKERS_EVERY_SECONDS, _RECOUNT_GROWTH = 0.25, 16 * MIB
_HOST_RESERVE_SHARE, _MIN_HOST_RESERVE, _MAX_HOST_RESERVE = 0.03, 48 * MIB, 1024 * MIB

# Bytes a second; more than a process can fill.
_FASTEST_GROWTH, _LONGEST_REST = 32 * GIB, 0.25


class Watchdog:
    """`check` raises when the probe and its workers pass the cap, or the host runs short."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        reserve = _HOST_RESERVE_SHARE * available_memory()
        self._reserve = min(max(reserve, _MIN_HOST_RESERVE), _MAX_HOST_RESERVE)
        self._workers: dict[int, PeakMeter] = {}
        self._workers_read_at, self._passes = time.monotonic(), 0
        # Set where the process's own memory is what the budget is about.
        self.cap: int | None = None
        # Elsewhere a trial's peak comes from these checks, so none may be left out.
        self._kernel_keeps_peak = os.access(f"/proc/{pid}/clear_refs", os.W_OK)
        self.begin_trial()

    def begin_trial(self) -> None:
        # The most that the probe, and that its workers privately, were seen to hold in this trial.
        self.own_peak = self.workers_peak = 0
        self.least_available = self.available_at_start = available_memory()
        self._checked_at = 0.0
        # Each worker's resident and private bytes when the latter were last counted.
        self._counted: dict[int, tuple[int, int]] = {}
        for meter in self._workers.values():
            with contextlib.suppress(OSError):
                meter.reset()

    def check(self) -> None:
        if time.monotonic() - self._checked_at < self._safe_rest():
            return
        self._checked_at = time.monotonic()
        with contextlib.suppress(OSError):
            self.own_peak = max(self.own_peak, usage(self._pid).current)
        if self.cap and time.monotonic() - self._workers_read_at > _WORKERS_EVERY_SECONDS:
            self.read_workers(in_passing=True)
        if self.cap and (total := self.own_peak + self.workers_peak) > self.cap:
            message = f"stopped at {format_bytes(total)}, beyond {format_bytes(self.cap)}"
            raise Failure("over_budget", message)
        self.least_available = min(self.least_available, left := available_memory())
        if left < self._reserve:
            raise Failure("oom", f"stopped when the host had {format_bytes(left)} of memory left")

    def _safe_rest(self) -> float:
        """Each check stalls a step that uses every core, so they are rare far from any limit."""
        room = self.least_available - self._reserve
        if self.cap:
            room = min(room, self.cap - self.own_peak - self.workers_peak)
        return min(room / _FASTEST_GROWTH, _LONGEST_REST) if self._kernel_keeps_peak else 0.0

    def read_workers(self, in_passing: bool = False) -> None:
        """Count private pages only: resident sizes would count shared ones once per worker.

        Counting them takes CPU from the loader, so `in_passing` recounts only the workers that
        have grown, and one other in turn.
        """
        total, children = 0, self._children()
        for turn, child in enumerate(children, self._passes):
            with contextlib.suppress(psutil.Error, OSError):
                seen = self._workers.setdefault(child.pid, PeakMeter(child.pid)).read()
                resident, private = self._counted.get(child.pid, (0, 0))
                is_due = not in_passing or turn % len(children) == 0
                if is_due or not resident or seen.current - resident > _RECOUNT_GROWTH:
                    resident, private = seen.current, _private_bytes(child, seen.current)
                    self._counted[child.pid] = resident, private
                total += private + max(0, seen.peak - resident)
        self.workers_peak = max(self.workers_peak, total)
        self._workers_read_at = time.monotonic()
        self._passes += 1

    def begin_call(self) -> None:
        """The probe has been asked to do something."""

    def total(self, peak: int) -> int:
        """A peak that the probe has reported, with its workers where they share its memory."""
        return max(peak, self.own_peak) + self.workers_peak if self.cap else peak

    def totals(self, peaks: Sequence[int]) -> list[int]:
        """The same for each rank's."""
        return list(map(self.total, peaks))

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._pid).children(recursive=True)
        return []


def _private_bytes(process: psutil.Process, footprint: int) -> int:
    # A macOS footprint leaves shared pages out already.
    return footprint if psutil.MACOS else int(process.memory_full_info().uss)
