"""A process's memory as the operating system counts it, on Linux and macOS."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import re
import sys
from array import array
from pathlib import Path
from typing import NamedTuple

# Positions in macOS's rusage_info_v4, in 8-byte words.
_FOOTPRINT, _LIFETIME_MAX_FOOTPRINT, _RUSAGE_WORDS = 9, 30, 64


class Usage(NamedTuple):
    """A process's memory, in bytes."""

    current: int
    peak: int


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def usage(pid: int) -> Usage:
    """Resident plus swapped memory on Linux; on macOS the footprint, which counts Metal buffers."""
    return _footprint(pid) if sys.platform == "darwin" else _resident(pid)


def _resident(pid: int) -> Usage:
    status = Path(f"/proc/{pid}/status").read_bytes()
    sizes = {key: int(kib) * 1024 for key, kib in re.findall(rb"Vm(\w+):\s+(\d+) kB", status)}
    current = sizes.get(b"RSS", 0) + sizes.get(b"Swap", 0)
    return Usage(current, max(current, sizes.get(b"HWM", 0)))


def _footprint(pid: int) -> Usage:
    words = (ctypes.c_uint64 * _RUSAGE_WORDS)()
    if _libc().proc_pid_rusage(pid, 4, words) != 0:
        raise ProcessLookupError(pid)
    return Usage(words[_FOOTPRINT], words[_LIFETIME_MAX_FOOTPRINT])


class PeakMeter:
    """A process's peak since the last reset, from the kernel, so brief spikes count."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._stale_peak = 0

    def reset(self) -> None:
        try:
            Path(f"/proc/{self._pid}/clear_refs").write_text("5")
        except OSError:
            # Without a reset, the kernel's peak is ours only once it has risen again.
            self._stale_peak = usage(self._pid).peak

    def read(self) -> Usage:
        now = usage(self._pid)
        return now if now.peak > self._stale_peak else Usage(now.current, now.current)


class _Mallinfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("words", ctypes.c_size_t * 10),)


def heap_in_use() -> int:
    """Bytes allocated and not freed. Steadier than resident size, which it falls back to."""
    mallinfo = getattr(_libc(), "mallinfo2", None)
    if mallinfo is not None:
        mallinfo.restype = _Mallinfo
        words = mallinfo().words
        # Zero means that another allocator was preloaded.
        if in_use := int(words[4] + words[7]):
            return in_use
    return usage(os.getpid()).current


def return_free_heap() -> None:
    if trim := getattr(_libc(), "malloc_trim", None):
        trim(0)


def resident_library_pages() -> array[int]:
    """Addresses of the file-backed pages that this process has touched (Linux)."""
    pages = array("Q")
    with contextlib.suppress(OSError), Path("/proc/self/pagemap").open("rb", 0) as pagemap:
        maps = Path("/proc/self/maps").read_text(errors="replace")
        for first, last in re.findall(r"(?m)^(\w+)-(\w+) r..p \S+ \S+ \d+ +/(?!dev/)", maps):
            start, end = int(first, 16), int(last, 16)
            pagemap.seek(start // mmap.PAGESIZE * 8)
            entries = array("Q", pagemap.read((end - start) // mmap.PAGESIZE * 8))
            pages.extend(start + n * mmap.PAGESIZE for n, bits in enumerate(entries) if bits >> 63)
    return pages


def touch(pages: array[int]) -> None:
    """A fork does not inherit library pages; mapping them again makes it weigh what a fresh
    process would."""
    for address in pages:
        ctypes.string_at(address, 1)
