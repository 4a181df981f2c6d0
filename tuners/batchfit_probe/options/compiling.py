"""`torch.compile`, or XLA for Keras."""

from __future__ import annotations

import sys
from typing import Any

from batchfit_probe.options.base import Option, Parts, Place
from batchfit_probe.protocol.job import Job


class Compile(Option):
    """The steps compile themselves as they do for `compile: true`."""

    name = "compile"
    frameworks = ("torch", "tensorflow")
    compiles = True
    without_effect = "nothing was compiled"

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        return "the job is compiled already" if place.is_compiled else super().why_not(place)

    def applied_to(self, job: Job) -> Job:
        return {**job, "compile": True}

    def took_effect(self, parts: Parts) -> bool:
        if parts.framework == "torch":
            return torch_graphs() > 0
        # A Keras model that a script compiled, or the function that the probe traced.
        names = ("jit_compile", "_jit_compile")
        return any(getattr(model, name, None) is True for model in parts.models for name in names)

    def lines(self, target: str) -> list[str]:
        if target == "transformers":
            return ["model.compile()  # torch_compile=True would switch TF32 on"]
        # For Keras it is an argument of `model.compile`.
        return [] if target == "keras" else ["model = torch.compile(model)"]


def torch_graphs() -> int:
    """How many graphs this process has compiled."""
    return int(_counters("stats").get("unique_graphs", 0))


def torch_graph_breaks() -> int:
    return int(sum(_counters("graph_break").values()))


def _counters(name: str) -> Any:
    utilities = sys.modules.get("torch._dynamo.utils")
    return utilities.counters[name] if utilities else {}
