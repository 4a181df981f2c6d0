"""Moments in a trial, by which the tuner tells a download from the program's other output.

Each is a file, so that its time comes from the same clock as those of the files that it is
compared with.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
from typing import Any

from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.hooks import on_audit

# The trial's start; its first request to a server; the end of the program's start-up; and the
# latest moment at which the program was waiting for the tuner, with no file half written.
STARTED, REQUESTED, LOADED, SETTLED = "started", "requested", "loaded", "settled"

# A command that may download: it names an address or a known tool, or runs a script.
_FETCHES = re.compile(
    r"://|\.sh\b|\bpython.*\.py\b|\bgit\b.*\b(clone|pull|fetch|lfs|submodule)\b|"
    r"\b(wget|curl|aria2c|aws|gsutil|gcloud|azcopy|rclone|rsync|scp|kaggle|gdown|dvc|hf|"
    r"huggingface-cli|make)\b"
)


def mark(plan: GuardPlan, name: str) -> None:
    """Only `SETTLED` moves once it is set."""
    with contextlib.suppress(OSError):
        (plan.trial / name).touch(exist_ok=name == SETTLED)


def time_of(plan: GuardPlan, name: str) -> int | None:
    with contextlib.suppress(OSError):
        return (plan.trial / name).stat().st_ctime_ns
    return None


def mark_requests(plan: GuardPlan) -> None:
    def connect(connection: socket.socket, _address: object) -> None:
        if connection.family != socket.AF_UNIX:
            mark(plan, REQUESTED)

    def start(*command: Any) -> None:
        if _FETCHES.search(str(command)):
            mark(plan, REQUESTED)

    on_audit("socket.connect", connect)
    on_audit("os.system", lambda command: start(os.fsdecode(command)))
    on_audit("subprocess.Popen", lambda _program, arguments, *_: start(arguments))
