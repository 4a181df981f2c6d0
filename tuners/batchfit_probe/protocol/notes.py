"""Warnings for the report, which go to the tuner with the next reply."""

from __future__ import annotations

from batchfit_probe.protocol.messages import Note

_pending: list[Note] = []


def add(note: Note) -> None:
    _pending.append(note)


def take() -> list[Note]:
    taken = list(dict.fromkeys(_pending))
    _pending.clear()
    return taken
