"""Decides whether a command may run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from batchfit_probe.guard.network.gate import Destination, Gate
from batchfit_probe.guard.network.programs import copying, fetching, git
from batchfit_probe.guard.network.web.reads import is_stopped

_MAILERS = ("mail", "mailx", "sendmail", "mutt", "msmtp")
_FETCHERS = {"curl": fetching.curl, "wget": fetching.wget}
_WRITERS: dict[str, Callable[[Sequence[str]], list[Destination]]] = {
    "aws": copying.aws,
    "gcloud": copying.gcloud,
    "rclone": copying.rclone,
    **dict.fromkeys(("gsutil", "s3cmd", "s5cmd"), copying.bucket_tool),
    **dict.fromkeys(("scp", "rsync"), copying.remote_copy),
    **dict.fromkeys(_MAILERS, lambda _: [Destination("localhost")]),
}
PROGRAMS = (*_FETCHERS, *_WRITERS, "git")
# The exit status by which `check` tells a wrapper to run the real program.
GO_ON = 10


def stops_command(gate: Gate, program: str, words: Sequence[str]) -> bool:
    name = Path(program).name
    if name in _FETCHERS:
        stopped = [is_stopped(request, gate) for request in _FETCHERS[name](words)]
    else:
        places = git.pushed_to(program, words) if name == "git" else _WRITERS[name](words)
        stopped = [gate.stops("git push" if name == "git" else name, place) for place in places]
    return any(stopped)


def check(gate: Gate, program: str, words: Sequence[str]) -> int:
    """Runs in a wrapper's process, and returns its exit status."""
    if not stops_command(gate, program, words):
        return GO_ON
    takes_input = Path(program).name in _MAILERS or any(
        word in ("-", "-I", "rcat", "pipe", "/dev/stdin", "-T-") or word.endswith("@-")
        for word in words
    )
    # The program that writes to the pipe would fail if nothing read from it.
    while takes_input and not sys.stdin.isatty() and sys.stdin.buffer.read(1 << 20):
        pass
    return 0
