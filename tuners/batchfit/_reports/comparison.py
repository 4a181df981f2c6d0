"""One workload's results on different devices, ranked by speed and by cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from batchfit._analysis.prices import cost_per_million, delivered_rate, price_of
from batchfit._reports.races import for_speed
from batchfit._reports.resources import Comparison, Ranked, StoredRecommendation

# A device's kind and name, and a runtime.
_Place = tuple[str, str, str, int]


def best_of_each_device(results: Iterable[StoredRecommendation]) -> list[StoredRecommendation]:
    """Its fastest sound result, since a later job may have had tighter limits or another
    objective. A race, which does not seek speed, counts only where there is nothing else."""
    results = list(results)
    return list((_fastest(results) | _fastest(for_speed(results))).values())


def _fastest(results: Iterable[StoredRecommendation]) -> dict[_Place, StoredRecommendation]:
    def merit(result: StoredRecommendation) -> tuple[bool, float]:
        return result.confirmed and result.quiet, delivered_rate(result)

    best: dict[_Place, StoredRecommendation] = {}
    for result in results:
        place = (
            result.device.partition(":")[0],
            result.device_name,
            result.runtime,
            len(result.ranks),
        )
        if place not in best or merit(result) >= merit(best[place]):
            best[place] = result
    return best


def compare(results: Sequence[StoredRecommendation], prices: Mapping[str, float]) -> Comparison:
    """`results` are of one workload."""
    ranked = sorted(best_of_each_device(results), key=delivered_rate, reverse=True)
    hourly = [price_of(prices, r.device, r.device_name) for r in ranked]
    hourly = [r.price_per_hour if p is None else p for r, p in zip(ranked, hourly, strict=True)]
    rates = (delivered_rate(result) / result._devices for result in ranked)
    costs = [cost_per_million(price, rate) for price, rate in zip(hourly, rates, strict=True)]
    known = sorted(cost for cost in costs if cost is not None)
    rows = [
        Ranked(
            result=result,
            samples_per_second=delivered_rate(result),
            price_per_hour=price,
            cost_per_million_samples=cost,
            rank_by_throughput=place,
            rank_by_cost=None if cost is None else known.index(cost) + 1,
        )
        for place, (result, price, cost) in enumerate(zip(ranked, hourly, costs, strict=True), 1)
    ]
    first = results[0]
    return Comparison(workload_id=first.workload_id, model=first.model, mode=first.mode, rows=rows)
