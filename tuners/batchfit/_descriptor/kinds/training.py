"""Training, as against inference and generation."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Mode
from batchfit._descriptor.sections import conflict

# What a job is told of a key that describes the user's training, if it does not train for real.
UNUSED = "has no effect with this objective; remove it, or use training_time or learning"


class TrainingMode(Mode):
    """`mode: train`."""

    name = "training"
    when = {"mode": "^(train)?$"}
    adds = dict.fromkeys(
        ("loss", "optimizer", "limits.effective_batch_size"),
        "has no effect on inference; remove it or use `mode: train`",
    )

    def check(self, keys: Keys) -> None:
        effective, devices = keys.get("limits.effective_batch_size", 0), keys.get("world_size", 1)
        if effective % devices:
            raise conflict(
                "limits.effective_batch_size",
                f"{effective} cannot be split over world_size {devices}; use a multiple",
            )
