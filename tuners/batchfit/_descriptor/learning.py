"""Which keys make sense with `objective: learning`, and which only with it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from batchfit._descriptor.sections import conflict

_FIRST = "choose that with objective: throughput first"
# `${learning_rate}` is a reference of the script's own, as in Hydra, and is never filled in.
_RATE = re.compile(r"(?<!\$)\{learning_rate\}")


def check_learning(keys: dict[str, Any]) -> None:
    """`keys` are those of a descriptor that differ from their defaults."""
    baseline, limits = keys.get("baseline", {}), keys.get("limits", {})
    if keys.get("objective") != "learning":
        if "accumulation_steps" in baseline:
            fix = "set limits.effective_batch_size instead"
            raise conflict("baseline.accumulation_steps", f"is for objective: learning; {fix}")
        if "learning_rate" in baseline and not takes_rate(keys["model"].get("argv", ())):
            fix = "remove it, or set objective: learning"
            raise conflict("baseline.learning_rate", f"does not change throughput; {fix}")
        return
    if "mode" in keys:
        raise conflict("objective", f"learning needs mode: train, not {keys['mode']}; change one")
    if keys.get("framework") == "mindspore":
        raise conflict("objective", "learning needs PyTorch or Keras; use another")
    _check_data(keys["model"], keys.get("dataset", {}))
    if "effective_batch_size" in limits:
        raise conflict(
            "limits.effective_batch_size",
            "fixes what objective: learning varies; remove it, and if you accumulate today, set "
            "baseline.accumulation_steps",
        )
    if "world_size" in keys:
        cause = "the race trains on one device, which says little of a batch shared among several"
        raise conflict("world_size", f"{cause}; set it to 1, or use another objective")
    if keys.get("device") == "all" or isinstance(keys.get("device"), list):
        raise conflict("device", f"a race is run on one device; {_FIRST}, and name it")
    if "sampler" in keys:
        raise conflict("sampler", "a race chooses its own settings; remove this key")
    if "options" in keys:
        raise conflict("options", f"are not raced; remove this key, and {_FIRST}")
    if len({*keys.get("dtypes", ()), baseline.get("dtype")} - {None}) > 1:
        fix = f"{_FIRST}, and name it in both dtypes and baseline.dtype"
        raise conflict("dtypes", f"a race is run in one dtype; {fix}")


def takes_rate(argv: Iterable[str]) -> bool:
    """Whether a script's arguments hold the rate's placeholder."""
    return any(map(_RATE.search, argv))


def _check_data(model: dict[str, Any], dataset: dict[str, Any]) -> None:
    if model["source"].startswith("script:"):
        if not takes_rate(model.get("argv", ())):
            fix = "put a placeholder after its flag, as in `-- --lr '{learning_rate}'`"
            raise conflict("model.argv", f"objective: learning must set the script's rate; {fix}")
    elif "batch" in dataset:
        cause = "no samples can be held out from a function's batches, as objective: learning needs"
        raise conflict("dataset.batch", f"{cause}; name the real samples as dataset.source")
    elif "source" not in dataset:
        cause = "objective: learning needs real data, since synthetic samples hold nothing to learn"
        fix = "name yours as python:FILE:FN, imagefolder:DIR or npz:FILE"
        raise conflict("dataset.source", f"{cause}; {fix}")
