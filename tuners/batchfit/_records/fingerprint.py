"""What makes two jobs the same question."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._records.environment import Device, Workload

_NOT_THE_QUESTION = ("name", "price_per_hour", "device", "allow_uploads", "allow_unprotected_files")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def question(spec: Spec) -> dict[str, Any]:
    """The keys of a descriptor that bear on its answer. A script's secrets do not, so a new token
    finds the same answer, and no digest of a password is published."""
    keys = spec._masked().model_dump(
        mode="json",
        # Without the defaults, a key added later leaves earlier fingerprints as they were.
        exclude_defaults=True,
        exclude={**dict.fromkeys(_NOT_THE_QUESTION, True), "limits": {"time"}},
    )
    # `auto` is the question that it stands for, and throughput was the first default.
    keys["objective"] = spec._objective()
    if keys["objective"] == "throughput":
        del keys["objective"]
    if not spec._names_files():
        keys.pop("root", None)
    return {key: value for key, value in keys.items() if value != {}}


def question_key(spec: Spec, device: Device) -> str:
    """The part of a fingerprint that is known without running anything."""
    # Another interpreter's framework is known by the digest of its metadata instead.
    framework = () if spec.interpreter else (device.framework, device.framework_version)
    return _digest(question(spec), device.kind, device.name, *framework)


def fingerprint(key: str, workload: Workload | None) -> str:
    return _digest(key, workload.files if workload else {}, workload and workload.revision)


def work_keys(spec: Spec) -> dict[str, Any]:
    """The keys of a descriptor that say what work is done, where they are set."""
    work: dict[str, Any] = {
        "limits": {"effective_batch_size", "latency_ms", "first_token_ms", "per_token_ms"}
    }
    work |= dict.fromkeys(("model", "dataset", "mode", "loss", "optimizer", "world_size"), True)
    parts = spec._masked().model_dump(mode="json", exclude_defaults=True, include=work)
    parts["model"].pop("launcher", None)  # so that two ranks can be compared with four
    return {key: value for key, value in parts.items() if value != {}}


def workload_id(spec: Spec, workload: Workload | None) -> str:
    """What stays the same when one job is run on another machine."""
    files = workload.files if workload else {}
    own = {name: digest for name, digest in files.items() if not name.endswith("METADATA")}
    return _digest(work_keys(spec), own)[:16]
