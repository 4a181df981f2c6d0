"""Finds a stored answer that still holds. It runs no code."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from batchfit import Spec
from batchfit._analysis.prices import merit, price_of, repriced
from batchfit._descriptor.frameworks import framework_for
from batchfit._process.devices import requested_devices
from batchfit._records.environment import Device
from batchfit._records.fingerprint import question_key
from batchfit._reports.resources import StoredRecommendation
from batchfit_probe.project.files import digest
from batchfit_service._api.context import Parts

_REVISION_SECONDS = 60


def look_up(service: Parts, spec: Spec) -> StoredRecommendation | None:
    """With several devices, each must have its answer; the best is returned."""
    if not (devices := _devices(service, spec)):
        return None
    answers = [_answer_on(service, spec, device) for _, device in requested_devices(spec, devices)]
    found = [answer for answer in answers if answer]
    if len(found) < len(answers):
        return None
    best = max(found, key=lambda answer: merit(answer, spec.objective))
    return repriced(
        best, price_of(spec.price_per_hour, best.device, best.device_name), spec.world_size
    )


def _devices(service: Parts, spec: Spec) -> list[Device]:
    # Asking another interpreter for its devices would run its code; a submission does that.
    return service.executor.devices(
        framework_for(spec), spec.interpreter, may_ask=not spec.interpreter
    )


def _answer_on(service: Parts, spec: Spec, device: Device) -> StoredRecommendation | None:
    for answer, sources in service.results.answers(question_key(spec, device)):
        if (
            answer.confirmed
            and answer.quiet
            and sources
            and _suits_budget(answer, spec, _free_memory(device, answer))
            and _are_unchanged(Path(spec.root), sources.get("files", {}), service.settings.allowed)
            and _is_same_revision(spec, sources)
        ):
            return answer
    return None


def _free_memory(device: Device, answer: StoredRecommendation) -> int:
    """A card's figure is from when it was listed, and a job may have been filling it then."""
    free = device.free_memory_bytes or 0
    return free if device.shares_host_memory else max(free, answer.memory_budget_bytes)


def _suits_budget(answer: StoredRecommendation, spec: Spec, free: int) -> bool:
    budget, peak = spec.limits.memory or free, answer.peak_memory_bytes or 0
    # An answer that was held back by memory is no longer the best once much more is free.
    was_held_back = peak > answer.memory_budget_bytes / 2
    has_more_room = min(budget, free) > 1.2 * answer.memory_budget_bytes
    return peak <= budget * (1 - spec.limits.headroom) and not (was_held_back and has_more_room)


def _are_unchanged(root: Path, files: Mapping[str, str], allowed: Sequence[Path]) -> bool:
    try:
        for name, expected in files.items():
            path = Path(os.path.realpath(root / name))
            # A published report can name any file.
            may_read = path.name == "METADATA" or any(map(path.is_relative_to, allowed))
            if not may_read or digest(path) != expected:
                return False
    except (OSError, ValueError):
        return False
    return True


def _is_same_revision(spec: Spec, sources: Mapping[str, Any]) -> bool:
    if not (repository := sources.get("repository")):
        return True
    asked, minute = spec.model.args.get("revision"), int(time.monotonic() / _REVISION_SECONDS)
    return bool(
        sources["revision"] == _hub_revision(repository, str(asked) if asked else None, minute)
    )


@functools.lru_cache(maxsize=1024)
def _hub_revision(repository: str, asked: str | None, _minute: int) -> str | None:
    """The commit that a job would get now: the hub's, or without a network the cached one."""
    with contextlib.suppress(Exception):  # no client, no such repository, or nothing cached
        hub = import_module("huggingface_hub")
        return Path(hub.hf_hub_download(repository, "config.json", revision=asked)).parent.name
    return None
