"""A live trainer, as the descriptor keys that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfit._errors import SpecError
from batchfit_probe import registry
from batchfit_probe.protocol.failures import classify

_READER = "batchfit_probe.backends.pytorch.trainers.reading:read"
_EFFECTIVE = "limits.effective_batch_size"
_ITS_OWN = ("loss", "optimizer", "runtime", "dataset.inputs", "dataset.batch", "model.args")


def with_trainer(trainer: Any, keys: Mapping[str, Any], is_resumed: bool) -> dict[str, Any]:
    """`keys` are the caller's, dotted; they win over the trainer's. A report that is resumed has
    the settings already."""
    keys = dict(keys)
    problems = [(key, "is up to the trainer; remove it") for key in _ITS_OWN if keys.get(key)]
    if keys.get("mode") not in (None, "train"):
        problems.append(("mode", "a trainer trains; for anything else, pass model= without it"))
    if not registry.framework_of(trainer):
        kind = type(trainer).__name__
        problems.append(("trainer", f"is a {kind}; pass a transformers or Lightning Trainer"))
    if problems:
        raise SpecError(problems)
    try:
        found = registry.resolve(_READER)(
            trainer, keys.pop("model", None), keys.pop("dataset", None)
        )
    except Exception as error:
        failure = classify(error)
        cause = failure.message if failure.code else f"could not give its data: {failure.message}"
        raise SpecError([("trainer", cause)]) from error
    objects = {"model": found.setup, "dataset": found.loaders}
    return objects | ({} if is_resumed else _settings(found, keys)) | keys


def _settings(found: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    kind, index = found.device.type, found.device.index or 0
    settings = {
        "framework": "torch",
        # Its step is the user's by definition.
        "model.allow_unused": True,
        "device": kind if kind in ("cpu", "mps") else f"gpu:{index}",
        "dtypes": [found.dtype],
        "baseline.dtype": found.dtype,
        "compile": found.is_compiled,
        "world_size": found.world_size,
    }
    if str(keys.get("objective")).strip().lower() == "learning":
        return settings | {"baseline.accumulation_steps": found.accumulation}
    if _EFFECTIVE in keys:
        return settings
    fix = "to tune the batch itself, pass limits={'effective_batch_size': None}"
    if found.accumulation is None:
        raise SpecError(
            [("trainer", f"manual optimization cannot keep its effective batch; {fix}")]
        )
    if found.batch_size is None:
        raise SpecError([("trainer", f"its batches have no one size to keep; {fix}")])
    devices = keys.get("world_size") or found.world_size
    return settings | {_EFFECTIVE: found.batch_size * found.accumulation * int(devices)}
