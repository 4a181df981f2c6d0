"""How many threads one operation uses on a CPU."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from batchfit_probe.options.base import Option, Parts, Place


class Threads(Option):
    """Small operations lose more by sharing their work out than they gain."""

    name = "threads"
    frameworks = ("torch", "tensorflow")
    without_effect = "the framework uses another number of threads"

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        if place.device_kind != "cpu":
            return "it is for CPUs only"
        return super().why_not(place) or (None if cls.values(place) else "there is only one core")

    @classmethod
    def values(cls, place: Place) -> list[list[bool | int]]:
        halves = [place.threads >> shift for shift in range(1, place.threads.bit_length())]
        return [
            run for run in (halves, ([place.cores] if place.cores > place.threads else [])) if run
        ]

    def before_start(self, framework: str) -> None:
        if framework == "tensorflow":
            _tensorflow().set_intra_op_parallelism_threads(self.value)

    def switch_on(self, parts: Parts) -> None:
        if parts.framework == "torch":
            import_module("torch").set_num_threads(self.value)

    def took_effect(self, parts: Parts) -> bool:
        if parts.framework == "torch":
            # Each thread keeps the count that it first saw, and a script sets it in another one.
            with ThreadPoolExecutor(1) as new:
                count = new.submit(import_module("torch").get_num_threads).result()
            return bool(count == self.value)
        return bool(_tensorflow().get_intra_op_parallelism_threads() == self.value)

    def lines(self, target: str) -> list[str]:
        if target != "keras":
            return [f"torch.set_num_threads({self.value})"]
        return [
            "# This line must run before you make any dataset, optimizer or tensor.",
            f"tf.config.threading.set_intra_op_parallelism_threads({self.value})",
        ]


def _tensorflow() -> Any:
    return import_module("tensorflow").config.threading
