"""Measures the user's loader, and looks for better settings when it holds the model back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from batchfit_probe.protocol.messages import Feed, LoaderSettings

# Smaller gains are noise, and not worth more processes.
WORTHWHILE = 1.1
_FED = 0.05
_MAX_WORKERS, _WORKERS_PER_CORE = 32, 4

# Runs the loop with these settings for so many seconds; None if that fails or there is no time.
Measure = Callable[[LoaderSettings, float], Feed | None]


class Choice(NamedTuple):
    """A loader's settings, and what they delivered."""

    settings: LoaderSettings
    feed: Feed


def search_loader(
    measure: Measure, given: Choice, cores: int, can_pin: bool, seconds: float
) -> Choice:
    best, most = given, min(_MAX_WORKERS, _WORKERS_PER_CORE * cores)

    def attempt(**changes: int | bool) -> bool:
        nonlocal best
        settings = replace(best.settings, **changes)  # type: ignore[arg-type]
        feed = measure(settings, seconds)
        if feed is None or feed.rate < WORTHWHILE * best.feed.rate:
            return False
        best = Choice(settings, feed)
        return True

    # As many as would just keep up, if each had a core to itself.
    busy = max(given.feed.seconds - given.feed.waited, 1e-9)
    needed = math.ceil(max(1, given.settings.workers) * given.feed.waited / busy)
    workers = first = max(given.settings.workers + 1, min(needed, cores))
    while workers <= most and best.feed.waited > _FED * best.feed.seconds:
        if not attempt(workers=workers, prefetch=best.settings.prefetch or 2):
            break
        workers *= 2
    if best is given and first // 2 > given.settings.workers:
        # The workers may have taken the cores that the model computes on.
        attempt(workers=first // 2, prefetch=given.settings.prefetch or 2)
    if best is given and given.settings.workers > cores:
        attempt(workers=cores)
    if best.settings.workers and best.feed.waited > _FED * best.feed.seconds:
        attempt(prefetch=2 * (best.settings.prefetch or 2))
    if can_pin and not best.settings.pin_memory:
        attempt(pin_memory=True)
    if best is given:
        return given
    # The winner of several short runs was also lucky, so its figure comes from another.
    feed = measure(best.settings, 3 * seconds) or best.feed
    return Choice(best.settings, feed) if feed.rate >= WORTHWHILE * given.feed.rate else given
