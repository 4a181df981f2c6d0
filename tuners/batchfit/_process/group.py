"""Process groups that cannot outlive us."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess


class Group:
    """The process group led by `pid`. It is killed on `kill()`, and when this process dies.

    A shell that waits on a pipe does the latter, so it works on Linux and macOS alike, reaches
    loader workers, and needs nothing from a probe that is stuck in native code.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def send(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def kill(self) -> None:
        if self._watcher.returncode is not None:
            return
        self.send(signal.SIGKILL)
        self._watcher.kill()
        self._watcher.communicate()
