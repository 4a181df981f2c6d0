"""What makes two jobs the same question."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

from batchfit._report import Device
from batchfit._spec import Spec


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def question_key(spec: Spec, device: Device) -> str:
    """The part of a fingerprint that is known without running anything."""
    question = spec.model_dump(
        mode="json",
        # Without the defaults, a key added later leaves earlier fingerprints as they were.
        exclude_defaults=True,
        exclude={"name": True, "price_per_hour": True, "device": True, "limits": {"time"}},
    )
    question = {key: value for key, value in question.items() if value != {}}
    if not any(source.is_local for source in spec._sources().values()):
        question.pop("root", None)
    return _digest(question, device.kind, device.name, device.framework, device.framework_version)


def fingerprint(key: str, files: Mapping[str, str]) -> str:
    return _digest(key, files)
