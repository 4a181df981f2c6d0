"""Where each rank shows its process and its progress, also while it is stuck in native code."""

from __future__ import annotations

import contextlib
import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from batchfit_probe.loops.events import Backward, EpochClosed, Event, Fetched, Forward

_PID, _PROGRESS = struct.Struct("=q"), struct.Struct("=qq")
STARTING, IN_STEPS, BETWEEN_EPOCHS = range(3)


class Entry(NamedTuple):
    """One rank's latest."""

    pid: int
    events: int
    phase: int


def folder_in(trial: Path) -> Path:
    return trial / "ranks"


def read(trial: Path) -> dict[int, Entry]:
    """By rank; empty for a program that is one process."""
    entries: dict[int, Entry] = {}
    with contextlib.suppress(OSError, struct.error, ValueError):
        for file in folder_in(trial).iterdir():
            content = file.read_bytes()
            entry = Entry(*_PID.unpack_from(content), *_PROGRESS.unpack_from(content, _PID.size))
            entries |= {int(file.name): entry} if entry.pid else {}
    return entries


class Board:
    """One rank's entry. Rank 0 makes it, before that rank starts."""

    def __init__(self, trial: Path, rank: int) -> None:
        folder_in(trial).mkdir(exist_ok=True)
        with (folder_in(trial) / str(rank)).open("a+b") as file:
            file.truncate(size := _PID.size + _PROGRESS.size)
            self._memory = mmap.mmap(file.fileno(), size)
        self._events, self._phase = 0, STARTING

    def show_process(self, pid: int) -> None:
        _PID.pack_into(self._memory, 0, pid)

    def record(self, event: Event) -> None:
        if isinstance(event, Backward) or (isinstance(event, Forward) and event.has_gradients):
            self._phase = IN_STEPS
        elif self._phase != STARTING and isinstance(event, Fetched | Forward | EpochClosed):
            self._phase = BETWEEN_EPOCHS if isinstance(event, EpochClosed) else IN_STEPS
        self._events += 1
        _PROGRESS.pack_into(self._memory, _PID.size, self._events, self._phase)
