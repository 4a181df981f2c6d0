"""What the guard saw in a trial's processes, kept in a file that the tuner reads afterwards.

A file, because loader workers and other children have no channel to the tuner, and because it
outlives a probe that is killed.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Literal

# `host`: a server that was reached. `upload`: a request that was stopped. `refused`: a path that
# could not be written. `copied`: a large file that was copied. `saved`: a checkpoint's path.
Kind = Literal["host", "upload", "refused", "copied", "saved"]
_MAX_ENTRIES = 200


class Journal:
    """Any number of processes may append to it."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._recorded: dict[Kind, set[str]] = {}

    def record(self, kind: Kind, text: str) -> None:
        known = self._recorded.setdefault(kind, set())
        if text in known or len(known) >= _MAX_ENTRIES:
            return
        known.add(text)
        # One write to a file in append mode is not interleaved with another's.
        with contextlib.suppress(OSError), self._file.open("ab", 0) as file:
            file.write(json.dumps([kind, text]).encode() + b"\n")

    def read(self, kind: Kind) -> list[str]:
        """Each text once, in the order of recording."""
        entries = []
        with contextlib.suppress(OSError, ValueError):
            for line in self._file.read_bytes().splitlines():
                entries.append(json.loads(line))  # a killed process may have cut the last one short
        return list(dict.fromkeys(text for own, text in entries if own == kind))
