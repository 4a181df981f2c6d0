"""Runs a command to its end, as a user would."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class RealRun(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str
    is_ok: bool


def real_run(command, folder, *more):
    """`command` is a shell line such as batchfit prints, without its `cd`."""
    words = shlex.split(command.rpartition(" && ")[2])
    with tempfile.TemporaryFile("w+") as output:
        start = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *words[1:], *more],
            cwd=folder,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - start, status
        output.seek(0)
        return RealRun(seconds, usage.ru_maxrss * 1024, output.read(), status == 0)
