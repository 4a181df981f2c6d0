"""Jobs on one machine alternate on a device, whoever started them."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from pathlib import Path

from batchfit._process.clock import JobClock
from batchfit._process.gpu_identity import gpu_identity
from batchfit._search.bench import Stop

# Each would take the same free memory for its budget.
SHARING_THE_HOST = ("cpu", "mps", "metal")
# Not under TMPDIR, which differs between users and between a service and a shell.
_SHARED_FOLDER = "/tmp/batchfit-locks"
_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/dri")
_log = logging.getLogger("batchfit")


class DeviceLock:
    """The kernel drops the lock when this process ends, however it ends."""

    def __init__(self, clock: JobClock) -> None:
        self._clock = clock
        self._name: str | None = None
        self._file: int | None = None

    def take(self, device: str) -> bool:
        """Waits for the device, giving up any other; returns whether it had to wait."""
        if (name := _lock_name(device)) == self._name:
            return False
        self.close()
        self._name, self._file = name, _open(name)
        before, has_waited = self._clock.elapsed(), False
        while self._file is not None and not _lock(self._file):
            if self._clock.is_cancelled():
                raise Stop("cancelled")
            if not has_waited:
                _log.warning("waiting for another batchfit job to finish on %s", device)
            has_waited = True
            time.sleep(0.05)
            # Queueing is not part of the job's time.
            self._clock.set(before)
        return has_waited

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._name = self._file = None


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
