"""Keeps a trial from changing anything on other machines, and notes which ones it reached."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from batchfit_probe.guard.journal import Journal
from batchfit_probe.guard.network.filesystems import guard_filesystems
from batchfit_probe.guard.network.ftp import guard_ftp
from batchfit_probe.guard.network.gate import Gate
from batchfit_probe.guard.network.hosts import note_hosts
from batchfit_probe.guard.network.hub import guard_hub
from batchfit_probe.guard.network.mail import guard_mail
from batchfit_probe.guard.network.native.arrow import guard_arrow
from batchfit_probe.guard.network.native.tensorflow_io import guard_tensorflow
from batchfit_probe.guard.network.programs.wrappers import guard_programs
from batchfit_probe.guard.network.trackers import switch_off_trackers
from batchfit_probe.guard.network.web.clients import guard_http_clients


def guard_network(allowed: Sequence[str], journal: Journal, scratch: Path) -> None:
    """Call once in each process, before the user's code runs.

    `allowed` holds `HOST`, `HOST:PORT`, a bucket's name or `all`. The processes of one trial share
    `scratch`, and no trial with another journal or other allowed hosts may use it.
    """
    gate, scratch = Gate(allowed, journal), scratch.absolute()
    guard_programs(gate, scratch)
    note_hosts(gate)
    guard_http_clients(gate)
    guard_mail(gate)
    guard_ftp(gate)
    guard_filesystems(gate)
    guard_hub(gate)
    guard_arrow(gate)
    guard_tensorflow(gate, scratch)
    switch_off_trackers(scratch)
