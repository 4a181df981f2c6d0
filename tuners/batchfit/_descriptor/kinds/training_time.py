"""The shortest whole run that learns as well as the user's."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Kind
from batchfit._descriptor.kinds.programs import program_of
from batchfit._descriptor.kinds.training import UNUSED
from batchfit._descriptor.sections import conflict


class TrainingTimeKind(Kind):
    """`objective: training_time`, and a training under `auto`, which may become that."""

    name = "training time"
    when = {"objective": "^(training_time|auto)?$", "mode": "^(train)?$"}
    adds = dict.fromkeys(("baseline.accumulation_steps", "baseline.learning_rate"), UNUSED)


class StatedTrainingTime(Kind):
    """The same, asked for by name."""

    name = "stated training time"
    when = {"objective": "^training_time$"}

    def check(self, keys: Keys) -> None:
        if mode := keys.get("mode"):
            raise conflict(
                "objective", f"training_time needs `mode: train`, not {mode}; change one"
            )
        if not (program := program_of(keys)).has_recipe(keys, has_size=True):
            program.check_learnable(keys)
