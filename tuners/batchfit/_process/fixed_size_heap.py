"""A job of a fixed size steadies its probes' heap, so that its runs can be compared."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator, Mapping
from typing import Any

from batchfit._descriptor.fixed_size import has_fixed_size
from batchfit_probe.protocol.messages import Note

# By the luck of a process's layout, glibc gives its heap back after every step or never, which can
# make the step three times as long. Forked probes share their luck, so repeats would not show it.
_STEADY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def heap_variables(job: Mapping[str, Any]) -> dict[str, str]:
    return _STEADY if has_fixed_size(job) else {}


def advise_steady_heap(job: Mapping[str, Any], device: str) -> Iterator[Note]:
    """A rate that was measured on a steadied heap holds only for a run that steadies it too."""
    variables = heap_variables(job)
    added = [f"{name}={value}" for name, value in variables.items() if name not in os.environ]
    if added and device == "cpu" and platform.libc_ver()[0] == "glibc":
        yield Note(
            "steady_heap",
            f"Run with {' '.join(added)}, as this job did; otherwise your loop may be slower than "
            "reported.",
        )
