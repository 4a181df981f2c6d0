"""Where batchfit can measure."""

from __future__ import annotations

import platform

from batchfit._errors import BatchfitError


def require_posix() -> None:
    """Probes need process groups and file locks. The client needs neither."""
    if platform.system() == "Windows":
        raise BatchfitError(
            "batchfit measures on Linux and macOS; on Windows, run it in WSL (`wsl --install`), "
            "or send the job to a service with --server"
        )
