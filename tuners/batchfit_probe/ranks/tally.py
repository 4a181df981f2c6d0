"""Counts a rank's events, in the same way on every rank."""

from __future__ import annotations

import time

from batchfit_probe.loops.events import Backward, Event, Fetched, Forward, Updated
from batchfit_probe.loops.watcher import Watcher
from batchfit_probe.ranks.board import Board
from batchfit_probe.ranks.messages import Reading


class Tally:
    """Only rank 0 cuts its events into steps. The others' samples follow from their `work`."""

    def __init__(self, watcher: Watcher, counts: tuple[int, int] = (0, 0)) -> None:
        self.updates, self.backward_passes = counts
        self.board: Board | None = None
        self._watcher = watcher
        self._fetched = self._fed = self._work = self._passes = 0
        self._arrived, self._arrivals = 0.0, 0.0

    def count(self, counts_updates: bool) -> int:
        return self.updates if counts_updates else self.backward_passes

    def record(self, event: Event) -> None:
        if self.board:
            self.board.record(event)
        if isinstance(event, Fetched):
            self._fetched = event.samples
        elif isinstance(event, Updated):
            self.updates += 1
        elif isinstance(event, Backward):
            self.backward_passes += 1
            self._note_pass()
        elif isinstance(event, Forward):
            # FSDP waits as a model's call begins, and DDP only after it, in the backward pass.
            self._arrived = time.monotonic() - (event.ended - event.time) / 2
            self._fed = next((shape[0] for shape in event.shapes if shape), 1) or 1
            if not self._watcher.trains:
                self._note_pass()

    def take(self, has_ended: bool = False) -> Reading:
        work, passes, arrivals = self._work, self._passes, self._arrivals
        self._work, self._passes, self._arrivals = 0, 0, 0.0
        memory = self._watcher.peak_bytes(), self._watcher.device.held_bytes()
        return Reading(work, passes, arrivals / max(1, passes), *memory, has_ended)

    def _note_pass(self) -> None:
        self._work += self._fetched or self._fed
        self._passes += 1
        self._arrivals += self._arrived
