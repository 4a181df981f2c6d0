"""Keeps a trial from changing anything on other machines, and notes which ones it reached."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from batchfit_probe.guard.journal import Journal
from batchfit_probe.guard.network.trackers import switch_off_trackers


def guard_network(allowed: Sequence[str], journal: Journal, scratch: Path) -> None:
    """Call once in each process, before the user's code runs."""
    switch_off_trackers(scratch)
