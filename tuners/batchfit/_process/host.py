"""How much of the host's memory can be had: what others leave, within any cgroup limit."""

from __future__ import annotations

import contextlib
import functools
import re
from pathlib import Path

import psutil

# For cgroup v2 and v1: the files of the limit and the usage, and the reclaimable part's key.
_CGROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "memory.current", r"(?:in)?active_file"),
    "cgroup": (("memory.limit_in_bytes",), "memory.usage_in_bytes", r"total_(?:in)?active_file"),
}


def available_memory(proc: Path = Path("/proc/self")) -> int:
    available = int(psutil.virtual_memory().available)
    for folder, version, limit in _cgroup_limits(proc):
        _, usage_file, reclaimable_key = _CGROUP_FILES[version]
        with contextlib.suppress(OSError, ValueError):
            stat = (folder / "memory.stat").read_text()
            reclaimable = sum(map(int, re.findall(rf"(?m)^{reclaimable_key} (\d+)", stat)))
            used = int((folder / usage_file).read_text()) - reclaimable
            available = min(available, limit - used)
    return max(0, available)


@functools.cache
def _cgroup_limits(proc: Path) -> list[tuple[Path, str, int]]:
    """Each memory limit on this process's cgroup or one above it."""
    try:
        groups, mounts = (proc / "cgroup").read_text(), (proc / "mountinfo").read_text()
    except OSError:
        return []
    limits = []
    pattern = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for top, mount, version, options in re.findall(pattern, mounts):
        controller = "" if version == "cgroup2" else "[^:]*memory[^:]*"
        group = re.search(rf"(?m)^\d+:{controller}:(.*)$", groups)
        if not group or (version == "cgroup" and "memory" not in options.split(",")):
            continue
        own = Path(group[1])
        inside = own.relative_to(top) if own.is_relative_to(top) else Path()
        for folder in (Path(mount, part) for part in (inside, *inside.parents)):
            for name in _CGROUP_FILES[version][0]:
                with contextlib.suppress(OSError, ValueError):  # "max" means no limit
                    if (limit := int((folder / name).read_text())) < 2**60:
                        limits.append((folder, version, limit))
    return limits
