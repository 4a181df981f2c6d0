"""A race: batch sizes and learning rates, compared by real training."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Kind
from batchfit._descriptor.kinds.programs import program_of
from batchfit._descriptor.kinds.training_time import TrainingTimeKind
from batchfit._descriptor.sections import conflict

_FIRST = "choose that with `objective: throughput` first"
ONE_PROCESS = "a race trains in one process; use the default objective for several"


class LearningKind(Kind):
    """`objective: learning`."""

    name = "learning"
    when = {"objective": "^learning$"}
    adds = TrainingTimeKind.adds
    refuses = {
        "limits.effective_batch_size": (
            "fixes what `objective: learning` varies; remove it, and if you accumulate today, set "
            "`baseline.accumulation_steps`"
        ),
        "world_size": (
            "the race trains on one device, which says little of a batch shared among several; "
            "set it to 1, or use another objective"
        ),
        "model.launcher": ONE_PROCESS,
        "sampler": "a race chooses its own settings; remove this key",
        "options": f"are not raced; remove this key, and {_FIRST}",
    }

    def check(self, keys: Keys) -> None:
        if mode := keys.get("mode"):
            raise conflict("objective", f"learning needs `mode: train`, not {mode}; change one")
        if keys.get("framework") == "mindspore":
            raise conflict("objective", "learning needs PyTorch or Keras; use another")
        program_of(keys).check_learnable(keys)
        if keys.get("device") == "all" or isinstance(keys.get("device"), list):
            raise conflict("device", f"a race is run on one device; {_FIRST}, and name it")
        if len({*keys.get("dtypes", ()), keys.get("baseline.dtype")} - {None}) > 1:
            fix = f"{_FIRST}, and name it in both dtypes and `baseline.dtype`"
            raise conflict("dtypes", f"a race is run in one dtype; {fix}")
