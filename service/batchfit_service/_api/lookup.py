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
        for answer, files in store.answers(question_key(spec, device)):
            suits = answer.confirmed and _suits_budget(answer, spec, device.free_memory_bytes or 0)
            if suits and _are_unchanged(Path(spec.root), files):
                return answer
    return None


def _suits_budget(answer: StoredRecommendation, spec: Spec, free: int) -> bool:
    budget, peak = spec.limits.memory or free, answer.peak_memory_bytes or 0
    # An answer that was held back by memory is no longer the best once much more is free.
    was_held_back = peak > answer.memory_budget_bytes / 2
    has_more_room = min(budget, free) > 1.2 * answer.memory_budget_bytes
    return peak <= budget * (1 - spec.limits.headroom) and not (was_held_back and has_more_room)


def _are_unchanged(root: Path, files: Mapping[str, str]) -> bool:
    try:
        return all(digest(root / name) == expected for name, expected in files.items())
    except OSError:
        return False
