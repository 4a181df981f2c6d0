"""What makes two jobs the same question."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._records.environment import Device, Workload

# Stored fingerprints leave this size out, whether or not it was stated.
_FORMER_DEFAULT_BASELINE = 32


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
    if spec.baseline.batch_size == _FORMER_DEFAULT_BASELINE:
        del question["baseline"]["batch_size"]
    question = {key: value for key, value in question.items() if value != {}}
    if not spec._names_files():
        question.pop("root", None)
    # Another interpreter's framework is known by the digest of its metadata instead.
    framework = () if spec.interpreter else (device.framework, device.framework_version)
    return _digest(question, device.kind, device.name, *framework)


def fingerprint(key: str, workload: Workload | None) -> str:
    return _digest(key, workload.files if workload else {}, workload and workload.revision)


def workload_id(spec: Spec, workload: Workload | None) -> str:
    """What stays the same when one job is run on another machine."""
    work: dict[str, Any] = {"limits": {"effective_batch_size", "latency_ms"}}
    work |= dict.fromkeys(("model", "dataset", "mode", "loss", "optimizer", "world_size"), True)
    parts = spec.model_dump(mode="json", exclude_defaults=True, include=work)
    files = workload.files if workload else {}
    own = {name: digest for name, digest in files.items() if not name.endswith("METADATA")}
    return _digest({key: value for key, value in parts.items() if value != {}}, own)[:16]
