"""Rank 0's side: it keeps the other ranks in step, and hears of their figures and failures."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from batchfit_probe.fast_forward.messages import RunSummary
from batchfit_probe.loops.events import Event
from batchfit_probe.loops.watcher import Watcher
from batchfit_probe.protocol.messages import KILLED, Block, Failure, refusal
from batchfit_probe.ranks.board import Board
from batchfit_probe.ranks.messages import Go, Order, Pause, Reading
from batchfit_probe.ranks.tally import Tally

# For a rank's death to be noticed after the error that it has caused here.
_BLAMING_SECONDS = 0.3


class _Other:
    """Another rank, as rank 0 sees it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # None once it has failed.
        self.readings: queue.SimpleQueue[Reading | None] = queue.SimpleQueue()
        self.last: Reading | None = None

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # its listener reports its death
            self.connection.send(message)

    def next_reading(self) -> Reading | None:
        if self.last and self.last.has_ended:
            return replace(self.last, work=0, passes=0)
        self.last = self.readings.get()
        return self.last


class Leader:
    """All ranks pause after the same update, since one that went on would wait in a collective
    while the clock stands. So the others never run beyond the update that rank 0 looks at next."""

    def __init__(self, watcher: Watcher, order: Order, fail: Callable[[Failure], None]) -> None:
        """`order` is rank 0's own, and `fail` may be called on any thread."""
        self.order = order
        # Of each rank, for the steps before the latest pause.
        self.readings: list[Reading] = []
        self._watcher, self._fail, self._tally = watcher, fail, Tally(watcher)
        self._others: dict[int, _Other] = {}
        self._go = Go(math.inf if order.launch.fast_forward else 1)
        self._failure: Failure | None = None
        self._has_failed = threading.Event()

    @property
    def size(self) -> int:
        return 1 + len(self._others)

    def add(
        self,
        rank: int,
        argv: list[str],
        start: Callable[[Connection], tuple[int, Callable[[], int | None]]],
    ) -> None:
        """`start` gets the rank's end of a channel, and gives its id and a wait for its status."""
        trial, tally = self.order.plan.trial, self._tally
        tally.board = tally.board or Board(trial, 0)
        tally.board.show_process(os.getpid())
        (ours, theirs), board = Pipe(), Board(trial, rank)
        counts = tally.updates, tally.backward_passes
        ours.send(replace(self.order, rank=rank, argv=argv, go=self._go, counts=counts))
        with theirs:
            pid, exit_status = start(theirs)
        board.show_process(pid)
        self._others[rank] = other = _Other(ours)
        threading.Thread(target=self._listen, args=(rank, other, exit_status), daemon=True).start()

    def record(self, event: Event) -> None:
        if self._others:
            self._tally.record(event)

    def let_run(self, ends: int, counts_updates: bool) -> None:
        losses, watcher = self._watcher.losses, self._watcher
        limit = self._tally.count(counts_updates) + (ends if watcher.trains else 1)
        self._go = Go(limit, counts_updates, not losses or losses.is_frozen, watcher.part_size)
        self.tell(self._go)

    def tell(self, message: object) -> None:
        for other in self._others.values():
            other.send(message)

    def pause(self, has_ended: bool = False) -> None:
        """Call it once rank 0 has paused, or has come to its end. Fills `readings`."""
        if not self._others:
            return
        is_at_limit = self._tally.count(self._go.counts_updates) == self._go.limit
        self.tell(Pause(is_at_limit or has_ended))
        others = [self._others[rank].next_reading() for rank in sorted(self._others)]
        if self._failure:
            raise self._failure
        self.readings = [self._tally.take(), *filter(None, others)]
        self._require_own_gpus()

    def peak_bytes(self) -> int | None:
        """The highest of any rank."""
        peaks = (self._watcher.peak_bytes(), *(r.peak_memory_bytes for r in self.readings))
        return max(filter(None, peaks), default=None)

    def added_to(self, block: Block) -> Block:
        """Makes rank 0's block that of all ranks."""
        if not self.readings or not block.samples:
            return block
        own = self.readings[0]
        alike = [reading.arrival for reading in self.readings if reading.passes == own.passes]
        ranks: list[dict[str, Any]] = [
            {
                "samples": round(block.samples * reading.work / max(1, own.work)),
                "peak_memory_bytes": reading.peak_memory_bytes,
                "behind_seconds": reading.arrival - min(alike) if len(alike) == self.size else None,
            }
            for reading in self.readings
        ]
        samples = sum(rank["samples"] for rank in ranks)
        return replace(block, samples=samples, peak_memory_bytes=self.peak_bytes(), ranks=ranks)

    def added_to_run(self, summary: RunSummary) -> RunSummary:
        """Likewise for a run to the end, in which every rank takes as many samples."""
        return replace(
            summary,
            samples=summary.samples and summary.samples * self.size,
            peak_memory_bytes=self.peak_bytes(),
            rank_peaks=[reading.peak_memory_bytes or 0 for reading in self.readings],
        )

    def cause_of(self, failure: Failure) -> Failure:
        """Rank 0's collective fails as soon as another rank dies."""
        if self._others and failure.status == "error":
            self._has_failed.wait(_BLAMING_SECONDS)
        return self._failure or failure

    def _require_own_gpus(self) -> None:
        if self.order.device_kind == "cpu":
            return
        for rank, reading in enumerate(self.readings):
            if reading.passes and reading.held_bytes == 0 and not reading.has_ended:
                cause = f"rank {rank} does not use the GPU with its own number"
                fix = "let it, and choose the GPUs with CUDA_VISIBLE_DEVICES; or add --device cpu"
                raise refusal("wrong_device", f"{cause}; {fix}")

    def _listen(self, rank: int, other: _Other, exit_status: Callable[[], int | None]) -> None:
        try:
            while isinstance(message := other.connection.recv(), Reading):
                other.readings.put(message)
                if message.has_ended:
                    return
        except (OSError, EOFError):
            message = _death(exit_status())
        message.message = f"rank {rank}: {message.message}"
        self._failure = self._failure or message
        self._has_failed.set()
        for each in self._others.values():
            each.readings.put(None)
        self._fail(message)


def _death(status: int | None) -> Failure:
    if status == -signal.SIGKILL:
        return Failure(KILLED, "the system killed it, most likely for lack of memory")
    if status is not None and status < 0:
        return Failure("crashed", f"it died of signal {-status} ({signal.strsignal(-status)})")
    return Failure("crashed", f"it exited with status {status}")
