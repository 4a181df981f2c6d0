"""A job that tries options beside the batch size and dtype."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Kind
from batchfit._descriptor.sections import conflict
from batchfit_probe.options import OPTIONS


class WithOptions(Kind):
    """Those that are named must apply; `auto` takes the ones that do."""

    name = "with options"
    when = {"options": "."}

    def check(self, keys: Keys) -> None:
        if runtime := keys.get("runtime"):
            raise conflict("options", f"{runtime} takes none; remove this key")
        for name in () if keys["options"] == "auto" else keys["options"]:
            if OPTIONS[name].needs_training and "mode" in keys:
                raise conflict("options", f"{name} is for training; remove it or use `mode: train`")
            if OPTIONS[name].compiles and keys.get("compile"):
                cause = (
                    "the model is compiled in every trial, by `compile: true` or by your own code"
                )
                raise conflict("options", f"{cause}; set `compile: false` to try both ways")


def option_names(asked: str | list[str]) -> tuple[str, ...]:
    """Those that the descriptor's `options` stands for."""
    return tuple(OPTIONS if asked == "auto" else asked)
