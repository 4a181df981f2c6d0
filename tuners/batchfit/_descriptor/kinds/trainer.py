"""A live transformers or Lightning trainer."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys
from batchfit._descriptor.kinds.plain import Plain

_ITS_OWN = ("loss", "optimizer", "runtime", "dataset.inputs", "dataset.batch", "model.args")


class Trainer(Plain):
    """It brings its own loss, optimizer and data."""

    name = "trainer"
    when = {"model.source": r"^live:Trainer\("}
    refuses = {
        **dict.fromkeys(_ITS_OWN, "is up to the trainer; remove it"),
        "mode": "a trainer trains; for anything else, pass model= without it",
    }

    def has_recipe(self, keys: Keys, has_size: bool) -> bool:
        return True
