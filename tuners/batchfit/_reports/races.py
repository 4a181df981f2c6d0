"""Tells the results of races from the others. A race does not seek speed, so neither kind stands
for the other."""

from __future__ import annotations

from collections.abc import Iterable

from batchfit._reports.resources import StoredRecommendation


def seeks_speed(result: StoredRecommendation) -> bool:
    return not result.learning


def for_speed(results: Iterable[StoredRecommendation]) -> list[StoredRecommendation]:
    return list(filter(seeks_speed, results))


def latest_races(results: Iterable[StoredRecommendation]) -> list[StoredRecommendation]:
    """One for each device, of results that come newest first."""
    latest: dict[tuple[str | None, str], StoredRecommendation] = {}
    for result in results:
        if result.learning:
            latest.setdefault((result.host, result.device_name), result)
    return list(latest.values())
