"""Finds a stored answer that still holds. It runs no code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from batchfit import Spec
from batchfit._fingerprint import question_key
from batchfit._report import Device
from batchfit._resources import StoredRecommendation
from batchfit_probe.project import digest
from batchfit_service._store import Store


def look_up(store: Store, spec: Spec, devices: Sequence[Device]) -> StoredRecommendation | None:
    for device in devices:
        budget = spec.limits.memory or device.free_memory_bytes or 0
        for answer, files in store.answers(question_key(spec, device)):
            fits = (answer.peak_memory_bytes or 0) <= budget * (1 - spec.limits.headroom)
            if answer.confirmed and fits and _are_unchanged(Path(spec.root), files):
                return answer
    return None


def _are_unchanged(root: Path, files: Mapping[str, str]) -> bool:
    try:
        return all(digest(root / name) == expected for name, expected in files.items())
    except OSError:
        return False
