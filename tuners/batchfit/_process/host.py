"""How much of the host can be had: what others leave, within any cgroup limit."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

# Set by an executor whose own monitor kills at this share of the host's memory.
MEMORY_SHARE = "BATCHFIT_MEMORY_SHARE"
# For cgroup v2 and v1: the files of the limit and the usage, and the reclaimable part's key.
_CGROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "memory.current", r"(?:in)?active_file"),
    "cgroup": (("memory.limit_in_bytes",), "memory.usage_in_bytes", r"total_(?:in)?active_file"),
}


def available_memory(proc: Path = Path("/proc/self")) -> int:
    memory = psutil.virtual_memory()
    available, total = int(memory.available), int(memory.total)
    for folder, version, limit in _cgroup_limits(proc):
        _, usage_file, reclaimable_key = _CGROUP_FILES[version]
        with contextlib.suppress(OSError, ValueError):
            stat = (folder / "memory.stat").read_text()
            reclaimable = sum(map(int, re.findall(rf"(?m)^{reclaimable_key} (\d+)", stat)))
            used = int((folder / usage_file).read_text()) - reclaimable
            available, total = min(available, limit - used), min(total, limit)
    return max(0, available - round(total * (1 - float(os.environ.get(MEMORY_SHARE, 1)))))


def processor_quotas(proc: Path = Path("/proc/self")) -> list[tuple[float, float]]:
    """For each cgroup that throttles this process: the cores that it may use, and the processor
    seconds that it has used."""
    found = []
    for folder, version in _cgroups(proc, "cpu"):
        with contextlib.suppress(OSError, ValueError, KeyError):  # "max" means no quota
            stat = dict(map(str.split, (folder / "cpu.stat").read_text().splitlines()))
            if version == "cgroup2":
                quota, period = map(int, (folder / "cpu.max").read_text().split())
                used = int(stat["usage_usec"]) / 1e6
            else:
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us", "cpuacct.usage")
                quota, period, nanoseconds = (int((folder / name).read_text()) for name in names)
                used = nanoseconds / 1e9
            found += [(quota / period, used)] if quota > 0 else []
    return found


@functools.cache
def _cgroup_limits(proc: Path) -> list[tuple[Path, str, int]]:
    """Each memory limit on this process's cgroup or one above it."""
    limits = []
    for folder, version in _cgroups(proc, "memory"):
        for name in _CGROUP_FILES[version][0]:
            with contextlib.suppress(OSError, ValueError):  # "max" means no limit
                if (limit := int((folder / name).read_text())) < 2**60:
                    limits.append((folder, version, limit))
    return limits


def _cgroups(proc: Path, controller: str) -> Iterator[tuple[Path, str]]:
    """The folder and version of this process's cgroup, and of each above it."""
    try:
        groups, mounts = (proc / "cgroup").read_text(), (proc / "mountinfo").read_text()
    except OSError:
        return
    pattern = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for top, mount, version, options in re.findall(pattern, mounts):
        listed = "" if version == "cgroup2" else rf"[^:]*\b{controller}\b[^:]*"
        group = re.search(rf"(?m)^\d+:{listed}:(.*)$", groups)
        if group and (version == "cgroup2" or controller in options.split(",")):
            own = Path(group[1])
            inside = own.relative_to(top) if own.is_relative_to(top) else Path()
            yield from ((Path(mount, part), version) for part in (inside, *inside.parents))
