"""Jobs on one machine alternate on a device, whoever started them."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from batchfit._process.clock import JobClock
from batchfit._process.gpu_identity import gpu_identity
from batchfit._search.bench import Stop

# Each would take the same free memory for its budget.
SHARING_THE_HOST = ("cpu", "mps", "metal")
# Not under TMPDIR, which differs between users and between a service and a shell.
_SHARED_FOLDER = "/tmp/batchfit-locks"
_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/dri")
# A job's progress while another holds its device.
WAITING = "waiting for another batchfit job to finish"
_log = logging.getLogger("batchfit")


class DeviceLock:
    """The kernel drops the lock when this process ends, however it ends."""

    def __init__(self, clock: JobClock, on_progress: Callable[[str], None] | None = None) -> None:
        self._clock, self._tell = clock, on_progress or (lambda text: None)
        self._names: list[str] = []
        self._files: list[int] = []

    def take(self, device: str, gpus: int = 1) -> bool:
        """Waits for so many GPUs from this one on, giving up any others; returns whether it had to
        wait. Every job takes its own in one order, so no two can wait for each other."""
        kind, _, number = device.partition(":")
        further = (f"{kind}:{int(number or 0) + step}" for step in range(1, gpus))
        if (names := sorted({*map(_lock_name, (device, *further))})) == self._names:
            return False
        self.close()
        self._names, self._files = names, [f for f in map(_open, names) if f is not None]
        before, has_waited = self._clock.elapsed(), False
        for file in self._files:
            while not _lock(file):
                if self._clock.is_cancelled():
                    raise Stop("cancelled")
                if not has_waited:
                    _log.warning("%s on %s", WAITING, device)
                    self._tell(WAITING)
                has_waited = True
                time.sleep(0.05)
                # Queueing is not part of the job's time.
                self._clock.set(before)
        if has_waited:
            self._tell("loading")
        return has_waited

    def close(self) -> None:
        for file in self._files:
            os.close(file)
        self._names, self._files = [], []


def is_held(device: str) -> bool:
    """By any job on this machine."""
    if (file := _open(_lock_name(device))) is None:
        return False
    try:
        return not _lock(file)
    finally:
        os.close(file)


def _lock_name(device: str) -> str:
    kind = device.partition(":")[0]
    if kind in SHARING_THE_HOST or (kind == "auto" and not any(map(os.path.exists, _GPU_FILES))):
        return "host"
    return "card-" + re.sub(r"[^\w-]", "_", gpu_identity(device))


def _open(name: str) -> int | None:
    folder = Path(os.environ.get("BATCHFIT_LOCKS") or _SHARED_FOLDER)
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        # Linux refuses O_CREAT on another user's file in such a folder.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(folder / name, os.O_CREAT | os.O_EXCL, 0o644))
            (folder / name).chmod(0o644)
        return os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        _log.warning("%s cannot be used (%s), so other jobs may share the device", folder, error)
        return None


def _lock(file: int) -> bool:
    import fcntl  # Windows lacks it, and must still be able to import the client

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
