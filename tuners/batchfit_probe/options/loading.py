"""How a script's `DataLoader` reads ahead of its steps."""

from __future__ import annotations

import math

from batchfit_probe.options.base import Option, Parts, Place

_MOST_WORKERS, _WORKERS_PER_CORE = 32, 4


class LoaderOption(Option):
    """One of the loader's arguments."""

    feeds = True
    without_effect = "the loader that feeds the steps did not get it"

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        if place.loader is None:
            return "it is for a script's DataLoader; other loaders are measured in any case"
        return None

    def took_effect(self, parts: Parts) -> bool:
        return bool(self.value) and getattr(parts.loader, self.name, None) == self.value

    def lines(self, target: str) -> list[str]:
        return []


class Workers(LoaderOption):
    """A dataset that waits for a disk or a network gains from more workers than cores."""

    name = "workers"

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        no_room = "the host has no memory or cores for more workers"
        return super().why_not(place) or (None if cls.values(place) else no_room)

    @classmethod
    def values(cls, place: Place) -> list[list[bool | int]]:
        """From as many as would just keep up if each had a core, in doublings."""
        if (loader := place.loader) is None:
            return []
        most = min(_MOST_WORKERS, _WORKERS_PER_CORE * place.cores, loader.room)
        needed = max(1, loader.workers) * loader.waiting / max(1 - loader.waiting, 0.01)
        first = max(2 * loader.workers, min(2, most), min(math.ceil(needed), place.cores, most))
        counts = [first << shift for shift in range(most.bit_length()) if first << shift <= most]
        return [counts] if counts else []


class PinMemory(LoaderOption):
    """A GPU copies from pinned memory without a detour."""

    name = "pin_memory"

    @classmethod
    def why_not(cls, place: Place) -> str | None:
        if place.device_kind not in ("cuda", "rocm", "xpu"):
            return "it is for GPUs with memory of their own"
        is_on = place.loader and place.loader.pin_memory
        return "the loader has it already" if is_on else super().why_not(place)


class PrefetchFactor(LoaderOption):
    """More batches in each worker's queue hide the ones that are slow to read."""

    name = "prefetch_factor"

    @classmethod
    def values(cls, place: Place) -> list[list[bool | int]]:
        return [[4 * (place.loader.prefetch_factor or 2)]] if place.loader else []
