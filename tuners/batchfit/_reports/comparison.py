"""One workload's results on different devices, ranked by speed and by cost. The API, the terminal
and the dashboard all take their ranks from here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from batchfit._analysis.prices import cost_per_million, delivered_rate, price_of
from batchfit._reports.races import for_speed, seeks_speed
from batchfit._reports.resources import Comparison, Ranked, StoredRecommendation

# A machine, a device's kind and name, a runtime, and the number of ranks.
_Place = tuple[str | None, str, str, str, int]


def is_sound(result: StoredRecommendation) -> bool:
    return result.confirmed and result.quiet and result.verdict != "inconclusive"


def can_win(result: StoredRecommendation) -> bool:
    return is_sound(result) and seeks_speed(result)


def place_of(result: StoredRecommendation) -> _Place:
    kind = result.device.partition(":")[0]
    return result.host, kind, result.device_name, result.runtime, len(result.ranks)


def best_of_each_device(results: Iterable[StoredRecommendation]) -> list[StoredRecommendation]:
    """Its fastest sound result, since a later job may have had tighter limits or another
    objective. A race counts only where there is nothing else."""
    results = list(results)
    return list((_fastest(results) | _fastest(for_speed(results))).values())


def _fastest(results: Iterable[StoredRecommendation]) -> dict[_Place, StoredRecommendation]:
    best: dict[_Place, StoredRecommendation] = {}
    for result in results:
        if (place := place_of(result)) not in best or _merit(result) >= _merit(best[place]):
            best[place] = result
    return best


def _merit(result: StoredRecommendation) -> tuple[bool, float]:
    return can_win(result), delivered_rate(result)


def compare(results: Sequence[StoredRecommendation], prices: Mapping[str, float]) -> Comparison:
    """`results` are of one workload. A machine's name among the `prices` goes before a device's."""

    def hourly(result: StoredRecommendation) -> float | None:
        of_device = price_of(prices, result.device, result.device_name)
        known = (prices.get(result.host or ""), of_device, result.price_per_hour)
        return next((price for price in known if price is not None), None)

    rows = ranked([(result, hourly(result)) for result in best_of_each_device(results)])
    first = results[0]
    return Comparison(workload_id=first.workload_id, model=first.model, mode=first.mode, rows=rows)


def ranked(priced: Iterable[tuple[StoredRecommendation, float | None]]) -> list[Ranked]:
    """Each result comes with its price for an hour of one device. One that cannot win ranks after
    all that can, and equal figures share a rank."""
    priced = sorted(priced, key=lambda pair: _merit(pair[0]), reverse=True)
    results = [result for result, _ in priced]
    costs = [cost_per_million(price, delivered_rate(r) / r._devices) for r, price in priced]
    by_speed = _ranks(results, [-delivered_rate(result) for result in results])
    return [
        Ranked(
            result=result,
            can_win=can_win(result),
            samples_per_second=delivered_rate(result),
            price_per_hour=price,
            cost_per_million_samples=cost,
            rank_by_throughput=speed,
            rank_by_cost=cheapness,
        )
        for (result, price), cost, speed, cheapness in zip(
            priced, costs, by_speed, _ranks(results, costs), strict=True
        )
    ]


def _ranks(
    results: Sequence[StoredRecommendation], values: Sequence[float | None]
) -> list[int | None]:
    """The lowest value first. Rounding keeps equal costs equal after their divisions."""
    keys = [
        None if value is None else (not can_win(result), float(f"{value:.9g}"))
        for result, value in zip(results, values, strict=True)
    ]
    order = sorted(filter(None, keys))
    return [key and order.index(key) + 1 for key in keys]
