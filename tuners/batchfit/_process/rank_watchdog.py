"""Watches a script that may run as several processes: each one's memory, and whether they hang."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from batchfit._process.watchdog import Watchdog
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.ranks import board

_READ_EVERY_SECONDS = 0.25
# Ranks that show no progress for this long hang: in their steps, between epochs, and while they
# start. The first figure is for ranks that all sleep, and the second for ones that compute.
_PATIENCE = {
    board.IN_STEPS: (4.0, 15.0),
    board.BETWEEN_EPOCHS: (8.0, math.inf),
    board.STARTING: (30.0, math.inf),
}
# So many times the longest pause so far is added to that.
_SLACK = 5
# Waiting for a collective takes less than this share of a core, and reads less in a second.
_IDLE_SHARE, _IDLE_BYTES = 0.05, 2**16


class RankWatchdog(Watchdog):
    """Rank 0 is the probe. The other ranks are its children, but each has a budget of its own."""

    def __init__(self, pid: int, trial: Path) -> None:
        self._trial, self._others = trial, dict[int, Watchdog]()
        self._entries: dict[int, board.Entry] = {}
        self._read_at = self._progressed_at = self._worked_at = time.monotonic()
        self._longest_pause, self._work = 0.0, (0.0, 0)
        super().__init__(pid)

    def begin_trial(self) -> None:
        super().begin_trial()
        for other in self._others.values():
            other.begin_trial()

    def begin_call(self) -> None:
        self._progressed_at = self._worked_at = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._read_at > _READ_EVERY_SECONDS:
            self._require_progress()
        super().check()
        for rank, other in self._others.items():
            other.cap = self.cap
            try:
                other.check()
            except Failure as failure:
                failure.message = f"rank {rank}: {failure.message}"
                raise

    def read_workers(self, in_passing: bool = False) -> None:
        super().read_workers(in_passing)
        for other in () if in_passing else self._others.values():
            other.read_workers()

    def total(self, peak: int) -> int:
        return max([super().total(peak), *(other.total(peak) for other in self._others.values())])

    def totals(self, peaks: Sequence[int]) -> list[int]:
        each = (self._others.get(rank, self) for rank in range(len(peaks)))
        return list(map(Watchdog.total, each, peaks))

    def _children(self) -> list[psutil.Process]:
        children = super()._children()
        # Read after the children, so that a rank that has just started is known as one.
        self._find_ranks()
        theirs = {child.pid for other in self._others.values() for child in other._children()}
        theirs |= {other._pid for other in self._others.values()}
        return [child for child in children if child.pid not in theirs]

    def _find_ranks(self) -> dict[int, board.Entry]:
        entries = board.read(self._trial)
        for rank, entry in entries.items():
            if rank and (rank not in self._others or self._others[rank]._pid != entry.pid):
                self._others[rank] = Watchdog(entry.pid)
                self._others[rank].cap = self.cap
        return entries

    def _require_progress(self) -> None:
        now, entries = time.monotonic(), self._find_ranks()
        if entries != self._entries or not entries:
            if _phase(self._entries) != board.STARTING:
                self._longest_pause = max(self._longest_pause, self._read_at - self._progressed_at)
            self._progressed_at = self._worked_at = now
        elif now - self._progressed_at > 1 and self._has_worked(now - self._read_at):
            self._worked_at = now
        self._entries, self._read_at = entries, now
        asleep, busy = (
            limit + _SLACK * self._longest_pause for limit in _PATIENCE[_phase(entries)]
        )
        if now - self._worked_at > asleep or now - self._progressed_at > busy:
            behind = min(entries, key=lambda rank: entries[rank].events)
            seen = f"no rank has gone on for {now - self._progressed_at:.0f} s"
            cause = f"rank {behind} is the farthest behind, and probably hangs or has left its loop"
            raise Failure("timeout", f"{seen}; {cause}")

    def _has_worked(self, seconds: float) -> bool:
        processor, moved = 0.0, 0
        with contextlib.suppress(psutil.Error):
            for process in (psutil.Process(self._pid), *super()._children()):
                processor += sum(process.cpu_times()[:2])
                # macOS has no such counters.
                moved += sum(process.io_counters()[-2:]) if psutil.LINUX else 0
        (used, before), self._work = self._work, (processor, moved)
        return processor - used > _IDLE_SHARE * seconds or moved - before > _IDLE_BYTES * seconds


def _phase(entries: dict[int, board.Entry]) -> int:
    """The one that calls for the most patience."""
    phases = (entry.phase for entry in entries.values())
    return max(phases, key=_PATIENCE.__getitem__, default=board.STARTING)
